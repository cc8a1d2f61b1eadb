"""What the api and its clients say to each other, as JSON.

Amounts are cores and bytes, and times are Unix seconds. Most are typed dictionaries, so that a command
starts without building models and passes on the fields of a later release. They use the TypedDict of
`typing_extensions`: before Python 3.12, pydantic can describe no other.
"""
