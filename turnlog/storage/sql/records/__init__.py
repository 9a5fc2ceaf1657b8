"""Reading the records that rows hold as JSON, so that one that is damaged costs no other.

`decoding` reads them, `placeholders` stands in for a damaged one, and `scan` finds all damage.
"""
