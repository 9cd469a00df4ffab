"""The names that `import wfb_jax as wfb` offers."""

from . import nnx as nnx
from .core.curvature import curvature_gradients as curvature_gradients
from .core.curvature import curvature_penalty as curvature_penalty
from .core.curvature import laplacian as laplacian
from .core.response import WaveParams as WaveParams
from .core.response import wave_gradients as wave_gradients
from .core.response import wave_response as wave_response
from .core.rules import wave as wave
from .errors import WfbError as WfbError
from .forecast.fitted.design import Design as Design
from .forecast.forecaster import Forecaster as Forecaster
from .io.read import read_tracks as read_tracks
from .io.write import write_table as write_table
from .layers import WaveLayer as WaveLayer
from .layers import WaveMemory as WaveMemory
from .layers import paper_init as paper_init
from .layers import spread_init as spread_init
from .plots.flow import plot_flow as plot_flow
from .plots.forecast import plot_forecast as plot_forecast
from .plots.series import plot_series as plot_series
from .series.forecaster import SeriesForecaster as SeriesForecaster
