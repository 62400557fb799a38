import io

import numpy as np
import pytest
from matplotlib.image import imread

import cimcs
from cimcs.lab.calibration_plot import plot_calibration
from cimcs.lab.trajectories import plot_trajectories
from cimcs.solvers.plot import plot_result


@pytest.mark.parametrize(
    "create_figure",
    [
        lambda: plot_trajectories(np.outer(np.arange(9), [1, -1])),
        lambda: plot_calibration(cimcs.calibrate(cimcs.open_machine(pulses=32), precision=0.05)),
        lambda: plot_result(cimcs.reconstruct(np.eye(4), [0, 3, 0, 0], sparsity=1)),
    ],
)
def test_plot_without_path_returns_figure_that_notebooks_display(
    create_figure, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    figure = create_figure()
    assert figure.axes[0].has_data()
    assert imread(io.BytesIO(figure._repr_png_())).std() > 0
    assert not list(tmp_path.iterdir())
