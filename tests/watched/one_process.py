"""Jobs of one process on a GPU: one_process.py JOB [ARGUMENT]."""

import sys
from pathlib import Path

import torch
from loop import Net, print_weights
from torch import nn


def case_1(order):
    sys.path.append(str(Path(__file__).resolve().parent.parent / "importing"))
    from case1 import Model

    model = nn.DataParallel(Model(link_first=order == "link-first").cuda(), [0] * 4)
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.randn(16, 256, 256, 10, device="cuda")).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    print(loss.item())


def short_last_replica():
    model = nn.DataParallel(Net().cuda(), [0] * 4)
    model(torch.randn(7, 16, device="cuda"))


def index_out_of_range():
    model = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 2)).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(8):
        model(torch.full((4, 6), 10 if step == 5 else 1, device="cuda")).sum().backward()
        optimizer.step()
        torch.cuda.synchronize()


def out_of_memory():
    nn.Sequential(nn.Conv2d(1, 4096, 3)).cuda()(torch.zeros(64, 1, 1024, 1024, device="cuda"))


def large_model_with_a_nan():
    """Its steps are too large to be read in full."""
    model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(6))).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(40):
        x = torch.randn(512, 8192, device="cuda")
        x[7, 4099] = torch.nan if step == 29 else 0
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def cuda_graph():
    torch.manual_seed(0)
    model, x = Net().cuda(), torch.randn(8, 16, device="cuda")
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for _ in range(3):
        graph.replay()
    print_weights(0, model)


globals()[sys.argv[1]](*sys.argv[2:])
