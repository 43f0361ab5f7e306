"""A small FNO fine-tune, for tests that run it in other processes: OUT OPTIMIZER STEP_TO_DIE_AT."""

import os
import signal
import sys

import torch

import sci_reroute as rr
from sci_reroute.systems.advection_diffusion import equation, protocol

DATA = protocol.factual_data("validation", size=14, steps=4).isel(trajectory=slice(0, None, 9))


def emulator():
    return rr.new_emulator(DATA, ["u", "c", "D"], ["u"], modes=[6, 6], width=4, layers=2)


def train(out, optimizer, die_at=0):
    steps_taken = 0

    def pathway(fields, reference):
        nonlocal steps_taken
        steps_taken += fields["u"].requires_grad  # True at the second step of each training window.
        if die_at and steps_taken == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return equation.pathway(fields, reference)

    model = rr.ReRouted(emulator(), {"D": "auto"}, pathway, entry="input")
    rr.finetune(model, DATA, horizon=2, updates=45, batch_size=5, optimizer=optimizer, out=out)
    return model, steps_taken


if __name__ == "__main__":
    torch.set_num_threads(1)
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
