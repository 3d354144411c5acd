"""The table recipes' network."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_cs.errors import require

# Adam moves every parameter at one pace, so a factor on a parameter sets how fast it learns.
_EMBEDDING_GAIN = 0.25
_SCALE_GAIN = 10.0
# With fewer effective rows than this for each input, inputs that show no sign of use start turned down.
_ROWS_PER_INPUT = 15
# Under this ridge, an input's waves can bend in about so many ways.
_RIDGE = 0.003
_WAVE_FREEDOM = 3.0


class TableEnsemble(nn.Module):
    """Small MLPs that run side by side and share no parameter, so that cross-fitting needs no copies of it.

    Each has a learned scale for every input, and learns a smooth curve of every rank from fixed waves.
    It returns (rows, members, outputs).

    Args:
        input_shape: The shape of one row.
        num_outputs: The number of classes or targets.
        hidden_sizes: Each member's hidden layers.
        members: The size of the ensemble, rounded up to a multiple of the folds.
        frequencies: Waves for each rank, or for each input if there are no ranks.
        embedding_size: The curves that each member makes of an input's waves. 0 turns them off.
        frequency_scale: The spread of the frequencies, in cycles per standard deviation.
        clip: The bound that z-scores approach smoothly.
        dropout: The dropout rate after each hidden layer.
        noise: The spread of the noise that training adds to the inputs.
    """

    takes_one_tensor = True

    waves: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        members: int = 5,
        frequencies: int = 12,
        embedding_size: int = 2,
        frequency_scale: float = 0.6,
        clip: float = 2.0,
        dropout: float = 0.0,
        noise: float = 0.1,
    ) -> None:
        super().__init__()
        require(
            hidden_sizes and min(members, frequencies, clip, *hidden_sizes) > 0,
            "TableEnsemble needs members, frequencies, hidden layers and a positive clip",
        )
        require(
            0 <= dropout < 1 and min(noise, embedding_size) >= 0, "dropout, noise or embedding_size is out of range"
        )
        inputs = math.prod(input_shape)
        ranks = getattr(input_shape, "ranks", 0)
        self.folds = getattr(input_shape, "folds", 0)
        if self.folds:
            members = math.ceil(members / self.folds) * self.folds
        self.members = members
        self.scores = inputs - ranks
        self.curved = ranks or inputs
        self.clip = clip
        self.noise = noise
        self.curves = embedding_size
        frequency = torch.randn(self.curved, frequencies, 1)
        phase = torch.rand(self.curved, frequencies, 1)
        self.register_buffer("waves", 2 * math.pi * torch.stack([frequency * frequency_scale, phase]))
        # DDP refuses a parameter that wants a gradient and gets none.
        self.mix = nn.Parameter(torch.zeros(self.curved, members * embedding_size, frequencies), embedding_size > 0)
        self.log_scale = nn.Parameter(torch.zeros(members, 1, inputs))
        sizes = [inputs + self.curved * embedding_size, *hidden_sizes, num_outputs]
        self.weights = nn.ParameterList(
            (2 * torch.rand(members, after, before) - 1) / math.sqrt(before) for before, after in pairwise(sizes)
        )
        self.between = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(members * size), nn.ReLU(inplace=True), nn.Dropout(dropout))
            for size in hidden_sizes
        )
        self.bias = nn.Parameter(torch.zeros(members, num_outputs))

    def forward(self, x: Tensor) -> Tensor:
        # Tensors are (..., rows) throughout, in which form each member's layer needs no copy.
        x = self._clipped(x).T
        if self.training:
            x = torch.randn(x.shape, dtype=x.dtype, device=x.device).mul_(self.noise).add_(x)
        first, *others = self.weights
        scale = (_SCALE_GAIN * self.log_scale).exp()
        direct, of_curves = first.tensor_split([len(x)], 2)
        hidden = ((direct * scale).flatten(0, 1) @ x).unflatten(0, (self.members, -1))
        if self.curves:
            curves = (self.mix @ self._waves(x)).unflatten(1, (self.members, self.curves)).transpose(0, 1)
            curve_scale = scale[..., -self.curved :, None].expand(-1, -1, -1, self.curves).flatten(2)
            hidden = hidden.baddbmm(of_curves * curve_scale, _joined(curves), alpha=_EMBEDDING_GAIN)
        for between, weight in zip(self.between, others, strict=True):
            hidden = weight @ between(_joined(hidden).T).T.unflatten(0, (self.members, -1))
        return hidden.permute(2, 0, 1) + self.bias

    def head_parameters(self) -> list[nn.Parameter]:
        return [self.weights[-1], self.bias]

    def _waves(self, x: Tensor) -> Tensor:
        return (self.waves[0] * x[-self.curved :, None]).add_(self.waves[1]).cos_()

    def _clipped(self, x: Tensor) -> Tensor:
        z, ranks = x.flatten(1).tensor_split([self.scores], 1)
        z = z.clamp(-1e6, 1e6)  # its square must stay finite
        return torch.cat([z * (1 + (z / self.clip).square()).rsqrt(), ranks], 1)

    @torch.no_grad()
    def start_from(self, x: Tensor, targets: Tensor, weight: Tensor) -> None:
        """Start each member from what one input at a time says of the targets.

        A network memorises its few rare rows by the noise in them within a dozen steps, before it has found a bend.
        So an input with a clear bend starts with that curve, and where rows are few for so many inputs, those that
        show no link with the targets start turned down.

        Args:
            x: Standardized training rows.
            targets: Their (rows, outputs) numeric targets, or classes as 0 and 1.
            weight: Their weights, or (rows, folds) of them: no member may see its own fold.
        """
        x = self._clipped(x).to(torch.promote_types(x.dtype, torch.float32)).T
        targets = targets.to(x)
        folds = weight.to(x).view(len(targets), -1).T
        waves = self._waves(x).to(x)
        for members, own in zip(torch.arange(self.members).chunk(len(folds)), folds, strict=True):
            share = (own / own.sum()).nan_to_num(0.0)
            residuals = share[:, None] * (targets - share @ targets)
            line, _ = _link(x[:, None], share, residuals)
            if self.curves:
                curve, mix = _link(waves, share, residuals)
                bend = (curve - line[-self.curved :] - _WAVE_FREEDOM).clamp(min=0)
                line[-self.curved :] += bend
                gain = _significance(bend, len(x))[:, None] / _EMBEDDING_GAIN
                self.mix[:, members * self.curves] = (mix * gain)[:, None].to(self.mix)
            rows = residuals.abs().sum().square() / (residuals.abs().sum(1).square().sum() + 1e-30)
            floor = 1 / (1 + (_ROWS_PER_INPUT * len(x) / rows.clamp(min=1)) ** 1.5)
            significance = _significance(line, len(x))
            scale = floor + (1 - floor) * (significance + 1e-30) / (significance.max() + 1e-30)
            self.log_scale[members] = (scale.log() / _SCALE_GAIN).to(self.log_scale)


def _joined(values: Tensor) -> Tensor:
    """`values.flatten(-3, -2)`, with which torch 2.11 cannot export a model for any number of rows."""
    *others, outer, inner, rows = values.shape
    return values.flatten().view(*others, outer * inner, rows)


def _link(terms: Tensor, share: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the targets on each input's (terms, rows): the chi-squared, and the best target's mix at variance 1."""
    terms = terms - (terms @ share)[:, :, None]
    covariance = (terms * share) @ terms.mT
    moments = terms @ residuals
    ridge = _RIDGE * covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-12
    mixes = torch.linalg.solve(covariance + ridge * torch.eye(terms.shape[1], device=terms.device), moments)
    chi_squared = (mixes * moments).sum(1) / (residuals.square().sum(0) + 1e-30)
    # Two classes tie, with opposite signs, and rounding must not choose between them.
    best = (chi_squared >= 0.99 * chi_squared.amax(1, keepdim=True)).int().argmax(1)
    mix = mixes.take_along_dim(best[:, None, None], 2)
    return chi_squared.mean(1), (mix * (mix.mT @ covariance @ mix + 1e-30).rsqrt())[:, :, 0]


def _significance(chi_squared: Tensor, inputs: int) -> Tensor:
    """A chi-squared's significance, from 0 to 1. The largest of d chance values is about 2 log d."""
    return (chi_squared / (chi_squared + 2 * math.log(1 + inputs))) ** 4
