"""Dealing out a table of rows and columns to a GPU's threads.

A *team* of threads takes one row at a time, and each of its *lanes* every so-manyth column.
An elementwise loop is the table with one column, and so has teams of one. Nothing here depends on
the device, so that a sum adds its terms in the same order on every GPU.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

WARP = 32
BLOCK = 256
UNROLL = 4  # elements per thread in a long loop, so that several loads are in flight

_MOST_BLOCKS = 1 << 16  # beyond that, a block goes round its loop more often
_BLOCKS_TO_FILL = 1024  # enough to keep every multiprocessor of a large GPU busy
_THREADS_TO_FILL = 1 << 17
_SHORT_ROW = 512  # up to here a warp does, and shuffles need no barrier
_SHORT_COLUMN = 16
_LONG_SHARE = 128  # columns per lane: with more, it pays to share a row among blocks
_SHORT_SHARE = 16


@dataclass(frozen=True)
class Geometry:
    rows: int
    columns: int
    lanes: int  # threads per team
    teams: int  # per block
    interleaved: bool  # neighbouring threads are in different teams, as rows lie side by side
    blocks: int  # along the rows
    chunks: int = 1  # blocks that share each row, and leave a partial result each

    @property
    def threads(self) -> int:
        return self.lanes * self.teams

    @property
    def row_step(self) -> int:
        """The number of teams in all."""
        return self.blocks * self.teams

    @property
    def column_step(self) -> int:
        return self.lanes * self.chunks

    @property
    def rows_per_team(self) -> int:
        return _ceil(self.rows, self.row_step)

    @property
    def columns_per_lane(self) -> int:
        return _ceil(self.columns, self.column_step)

    @property
    def has_spare_teams(self) -> bool:
        """Whether a team with no row left must still keep step with others, to shuffle or wait."""
        alone = self.lanes == 1 or (self.lanes >= WARP and not self.interleaved)
        return not alone and self.rows % self.teams != 0

    def with_long_shares(self) -> Geometry:
        """With fewer teams, for a kernel in which each leaves a whole row of partial results."""
        return replace(self, blocks=max(1, min(self.blocks // 4, _BLOCKS_TO_FILL // 2)))

    def with_rows_shared(self) -> Geometry:
        """With several blocks to a row, if the rows are long and too few to fill a GPU."""
        if self.columns_per_lane <= _LONG_SHARE:
            return self
        most = min(_BLOCKS_TO_FILL // self.blocks, self.columns_per_lane // _SHORT_SHARE)
        return replace(self, chunks=max(1, most))


def deal(rows: int, columns: int, *, rows_side_by_side: bool) -> Geometry:
    """The geometry in which neighbouring threads touch neighbouring memory."""
    if columns == 1 or (
        rows_side_by_side and (columns <= _SHORT_COLUMN or rows >= _THREADS_TO_FILL)
    ):
        teams = min(BLOCK, _ceil(rows, WARP) * WARP)
        is_long = columns == 1 and rows >= UNROLL * _THREADS_TO_FILL
        blocks = rows // (UNROLL * teams) if is_long else _ceil(rows, teams)
        return Geometry(rows, columns, 1, teams, False, min(blocks, _MOST_BLOCKS))
    if rows_side_by_side:
        teams = min(WARP, _power_of_two(rows))
        lanes = min(BLOCK // teams, _power_of_two(columns))
    elif columns <= _SHORT_ROW:
        lanes = min(WARP, _power_of_two(columns))
        teams = max(WARP, min(BLOCK, lanes * _power_of_two(rows))) // lanes
    else:
        lanes, teams = (2 * BLOCK if columns > BLOCK * _SHORT_SHARE else BLOCK), 1
    blocks = min(_ceil(rows, teams), _MOST_BLOCKS)
    return Geometry(rows, columns, lanes, teams, rows_side_by_side, blocks)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
