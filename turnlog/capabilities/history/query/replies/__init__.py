"""Replies: their types (`shapes`), fields (`views`), size limit (`truncation`) and `next` (`hints`, `no_results`)."""
