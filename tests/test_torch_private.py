"""Setting or overriding a private name that torch has renamed would do nothing, and raise nothing."""

import torch

from asr_app import torch_private


def scaled_step(scaler, gradient):
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1.0, fused=True)
    torch_private.leave_unscaling_to_the_scaler(optimizer)
    scaler.scale(weight * gradient).backward()
    scaler.step(optimizer)
    scaler.update()
    return weight.item()


def test_the_scaler_steps_without_looking_and_still_lowers_its_scale():
    scaler = torch_private.AlwaysSteppingScaler("cpu", 8.0)
    assert scaled_step(scaler, 3.0) == -3.0
    assert (scaled_step(scaler, torch.inf), scaler.get_scale()) == (-torch.inf, 4.0)


def test_a_scaler_past_its_new_interval_grows_at_the_next_step():
    scaler = torch.amp.GradScaler("cpu", 8.0)
    for _ in range(3):
        scaled_step(scaler, 1.0)
    scaler.load_state_dict(torch_private.with_growth_interval(scaler.state_dict(), 2))
    scaled_step(scaler, 1.0)
    assert scaler.get_scale() == 16.0
