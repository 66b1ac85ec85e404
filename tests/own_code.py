"""What a learner might plug in."""

import torch
from torch import nn


def network(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, outputs))


def wrong_shape(shape, outputs):
    return nn.Linear(shape[0], outputs + 1)


def _with_critic(gain, policy, values, batch, settings):
    critic_loss = nn.functional.mse_loss(values, batch.returns)
    return -gain.mean() - settings.ent_coef * policy.entropy().mean() + settings.vf_coef * critic_loss


def reinforce(policy, values, batch, settings):
    return _with_critic(
        policy.log_prob(batch.actions) * (batch.returns - values.detach()), policy, values, batch, settings
    )


def a2c(policy, values, batch, settings):
    return _with_critic(policy.log_prob(batch.actions) * batch.advantages, policy, values, batch, settings)


def ppo(policy, values, batch, settings):
    ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp()
    clipped = ratio.clamp(1 - settings.clip_coef, 1 + settings.clip_coef)
    return _with_critic(
        torch.min(ratio * batch.advantages, clipped * batch.advantages), policy, values, batch, settings
    )
