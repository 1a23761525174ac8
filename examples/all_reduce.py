"""A PyTorch program that knows nothing of Berth. Each rank adds its number, plus one, to a sum.

berth submit --nodes 2 --chdir . --follow -- python examples/all_reduce.py
berth submit --nodes 2 --chdir . --follow -- torchrun --nproc-per-node 2 examples/all_reduce.py
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
dist.destroy_process_group()
