from baracuda_core.schedules.map import elementwise as elementwise
from baracuda_core.schedules.reduce import reduce as reduce
