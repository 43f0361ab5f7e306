"""Files to an `xarray.Dataset` over (trajectory, time, *space), and tables back to files.

`opening` chooses a reader for each file that `sources` finds. The readers of tables (`delimited`, `workbook`)
give columns, which `tables` interprets and `long_form` spreads out. The readers of arrays (`gridded`, `hdf5`,
`bare_arrays`) give lazy Datasets, which `assembly` joins. Both routes get their time axis from `placement`.
"""

from sci_reroute.data.files.gridded import open_dataset
from sci_reroute.data.files.names import respell
from sci_reroute.data.files.opening import open_trajectories
from sci_reroute.data.files.tables import read_table
from sci_reroute.data.files.writing import write_table

__all__ = ["open_dataset", "open_trajectories", "read_table", "respell", "write_table"]
