"""How large a user's table or arrays may be. They are held in memory, and several times over."""

from fedro_flwr.errors import UsageError

MOST_TABLE_BYTES = 2**30
MOST_ARRAY_BYTES = 2**34  # This limit applies to the unpacked arrays.
MOST_CELLS = 100_000_000
MOST_INPUTS = 10_000_000_000  # This limit counts the values after one-hot encoding.
_REMEDY = "take a sample, or load it with a function of your own"


def check_bytes(name: str, size: int, most: int) -> None:
    if size > most:
        raise UsageError(f"{name} holds {size:,} bytes, and can hold at most {most:,}; {_REMEDY}")


def check_cells(rows: int, columns: int, most: int = MOST_CELLS) -> None:
    if rows * columns > most:
        raise UsageError(
            f"the table comes to {rows:,} rows of {columns:,} values, and can have at most "
            f"{most:,} values; {_REMEDY}"
        )
