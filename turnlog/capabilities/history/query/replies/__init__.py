"""The shape of a reply: its fields, its size limit and its `next` hint."""
