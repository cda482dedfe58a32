"""A small network on a table whose columns were never scaled."""

from pathlib import Path

import numpy as np

from bench.tasks import measures
from bench.tasks.measures import Agreement
from bench.tasks.task import Feeds, Task
from bench.tasks.text import top_class


def table(out: Path) -> Feeds:
    """It is trained on standardized columns, and the standardization is then folded into its first layer."""
    import torch

    from bench.models.exporting import export

    torch.manual_seed(0)
    standard, spread = torch.randn(4000, 20), torch.logspace(-2, 3, 20)
    classes = (torch.tanh(standard @ torch.randn(20, 8)) @ torch.randn(8, 4)).argmax(1)
    first, hidden, last = torch.nn.Linear(20, 128), torch.nn.Linear(128, 128), torch.nn.Linear(128, 4)
    network = torch.nn.Sequential(first, torch.nn.ReLU(), hidden, torch.nn.ReLU(), last)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(standard[:2000]), classes[:2000]).backward()
        optimizer.step()
    first.bias.data -= 3 * first.weight.data.sum(1)
    first.weight.data /= spread
    feeds = [{"columns": rows} for rows in np.split(((standard + 3) * spread).numpy(), 8)]
    export(network, feeds[0], out, {"columns": {0: "rows"}})
    return Feeds(feeds[:1], feeds[4:])


TASKS = [Task("table", "MLP on raw columns", table, top_class, Agreement("labels", measures.labels))]
