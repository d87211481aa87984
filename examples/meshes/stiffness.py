"""Recovers the stiffness along a bar from the motion of four markers, through 25 time steps."""

import arbelos as ab
import matplotlib.figure
import numpy as np
from simulation import GRAVITY, Array, arguments, box, lumped, neo_hookean, volumes

DT, NOISE = 0.02, 2e-4
# Young's modulus in each quarter of the bar, of which the second is damaged.
TRUE = np.array([2.0e6, 0.6e6, 2.0e6, 1.2e6])


def main() -> None:
    options = arguments("stiffness", __doc__, steps=25).parse_args()
    points, cells = box([1.0, 0.125, 0.125], [12, 2, 2])
    scene = ab.Scene()
    vertices, tets = scene.primitive("vertices", len(points)), scene.primitive("tets", len(cells))
    x, young = vertices.attribute("x", points), scene.primitive("quarters", 4).attribute("E", TRUE)
    mass = vertices.attribute("mass", lumped(1000 * volumes(points, cells), cells))

    corners = tets.connect(vertices, cells).join(x)
    edges = (corners[1:] - corners[0]).T
    F = edges @ tets.attribute("inverse", np.linalg.inv(edges.compute()))
    quarter = tets.connect(young.primitive, (4 * points[cells, 0].mean(1)).astype(int))
    volume = tets.attribute("volume", volumes(points, cells))
    scene.add_energy(volume * neo_hookean(F, quarter.join(young)[0], poisson=0.3))
    scene.add_energy(-mass * GRAVITY @ x)
    step = scene.minimizer([x], fixed=[points[:, 0] == 0]).time_step([mass], inputs=[young])
    markers = np.arange(len(points)).reshape(13, -1)[3::3, -1]

    @ab.compile
    def heights(moduli: Array) -> Array:
        """The height of each marker after each step, once the bar is let go."""

        def advance(state: Array, _: Array) -> Array:
            x, v = step(*state, DT, moduli)
            return (x, v), x[0][markers, 2]

        return ab.scan(advance, ([points], [np.zeros_like(points)]), length=options.steps)[1]

    observed = heights(TRUE) + np.random.default_rng(0).normal(0, NOISE, (options.steps, 4))
    guess = np.full(4, 3e6)
    fit = ab.optimize.least_squares(
        lambda logs: (heights(np.exp(logs)) - observed).ravel(), np.log(guess)
    )
    found = np.exp(fit.x)
    print(f"the moduli are {TRUE / 1e6} MPa, and the fit gives {(found / 1e6).round(3)} MPa")
    assert np.allclose(found, TRUE, rtol=[0.02, 0.02, 0.05, 0.2], atol=0)

    figure = matplotlib.figure.Figure(figsize=(11, 4), layout="constrained")
    (motion, moduli), times = figure.subplots(1, 2), DT * np.arange(1, options.steps + 1)
    motion.plot(times, heights(guess), "--", color="0.6", label=["first guess", "", "", ""])
    motion.plot(times, heights(found), "C0", label=["fitted", "", "", ""])
    motion.plot(times, observed, "k.", label=["observed", "", "", ""])
    motion.set(xlabel="time (s)", ylabel="height of each marker (m)")
    ends = np.linspace(0, 1, 5)
    moduli.stairs(guess / 1e6, ends, baseline=None, color="0.6", ls="--", label="first guess")
    moduli.stairs(found / 1e6, ends, fill=True, alpha=0.6, label="fitted")
    moduli.stairs(TRUE / 1e6, ends, baseline=None, color="k", label="true")
    moduli.set(xlabel="distance from the wall (m)", ylabel="Young's modulus (MPa)")
    motion.legend()
    moduli.legend()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=130)
    print(f"saved {options.plot}")


if __name__ == "__main__":
    main()
