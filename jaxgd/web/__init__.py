"""The explorer as one HTML file, which runs the optimizers itself.

page          the public call: the runs, the window and the template
export        which of a run's JAX functions the page needs
javascript    a traced JAX function as JavaScript
static        the page, its style and its scripts, which know no loss and no optimizer
"""

from jaxgd.web.page import Page, explore

__all__ = ["Page", "explore"]
