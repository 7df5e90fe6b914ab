"""Random short-axis scenes with their labels, to train the network that finds the heart.

The scenes vary more than real scans do, so that a real scan is one more variation (domain randomisation, as
in SynthSeg). They share no code with `simulate_perfusion`, which therefore stays a fair test.

Lengths are in radii of the left ventricle. `u` runs from the septum to the lateral wall, and `v` from anterior
to inferior. A shape is a signed distance that is negative inside.
"""

from functools import cache

import numpy as np
from scipy import fft, ndimage

from cardiobayes.imaging.perfusion.heart.network import Labels
from cardiobayes.imaging.perfusion.heart.view import RADIUS, SIZE, channels_of, phase_weights

CLOCK = np.arange(0, 96, 0.5)  # seconds
GRID = (np.indices((SIZE, SIZE)) - (SIZE - 1) / 2).astype(np.float32)
ANGLES = np.linspace(-np.pi, np.pi, 121)


@cache
def noise_bank(grain):
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((512, 512)), grain, mode="wrap")
    return (field / field.std()).astype(np.float32)


def make_scene(rng):
    """The network's input and its targets, in the order of `Labels`."""
    scene = Scene(rng)
    scene.paint_surroundings()
    scene.paint_heart()
    return channels_of(scene.scan()), scene.labels


class Scene:
    def __init__(self, rng):
        self.rng, self.between = rng, rng.uniform
        # A search tries views of the right ventricle and of other things too, which must get no label.
        self.subject = rng.choice(["left", "right", "vessel", "long axis"], p=[0.87, 0.06, 0.05, 0.02])
        self.rough = self.subject != "left" or self.chance(0.25)  # not yet centred, scaled or aligned
        self.plain = self.chance(0.4)  # flat tissues and clean borders, as in a phantom
        self.squeeze = self.between(0, 1) ** 1.4  # from diastole to systole
        self.is_closed = not self.plain and self.chance(0.3 * self.squeeze**2)  # only slits of blood are left
        self.place()
        self.inject()

    def chance(self, probability):
        return self.rng.random() < probability

    def spread(self, low, high):
        return float(np.exp(self.between(np.log(low), np.log(high))))

    def field(self, grain):
        x, y = self.rng.integers(0, 512 - SIZE, 2)
        return noise_bank(grain)[x : x + SIZE, y : y + SIZE]

    def wave(self, *sizes):
        """A random function of angle, with these standard deviations for its harmonics."""
        orders = np.arange(1, len(sizes) + 1)[:, None]
        return (self.rng.normal(0, sizes)) @ np.cos(orders * ANGLES + self.between(0, 7, orders.shape))

    def around(self, values):
        return np.interp(self.angle, ANGLES, values).astype(np.float32)

    def ellipse(self, u, v, along, across, turn=0.0):
        z = (self.z - complex(u, v)) * complex(np.exp(-1j * turn))
        size = np.hypot(z.real / along, z.imag / across) + 1e-6
        return (size - 1) * size / (np.hypot(z.real / along**2, z.imag / across**2) + 1e-6)

    def inside(self, shape, blur=1.0):
        return np.clip(0.5 - shape * (self.scale / blur), 0, 1).astype(np.float32)

    def paint(self, share, tissue, texture=0.0):
        values = self.tissues[tissue][:, None, None]
        if texture and not self.plain:
            values = values * np.exp(
                self.between(0.3, 1) * texture * self.field(self.rng.choice([1.5, 3, 6]))
            )
        self.image += share * (values - self.image)

    def place(self):
        self.scale = RADIUS * (self.spread(0.6, 1.5) if self.rough else self.spread(0.9, 1.1))
        centre = complex(*self.rng.normal(0, 0.2 if self.rough else 0.04, 2))
        self.vessel = self.between(1.7, 2.8) * np.exp(1j * self.between(-0.6, 1.4)), self.between(0.2, 0.5)
        if self.subject == "right":
            centre += complex(-self.between(1.25, 1.7), self.between(-0.6, 0.7))
        elif self.subject == "vessel":
            centre, self.scale = (
                centre / 3 + self.vessel[0],
                RADIUS * self.between(0.35, 0.75) / self.vessel[1],
            )
        z = (GRID[0] + 1j * self.rng.choice([-1, 1]) * GRID[1]) * np.exp(1j * self.between(0, 7))
        self.z = (z / self.scale + centre).astype(np.complex64)
        self.u, self.v, self.r, self.angle = self.z.real, self.z.imag, np.abs(self.z), np.angle(self.z)

    def inject(self):
        """Each tissue's signal in each phase."""
        between, spread = self.between, self.spread

        def passed(curve, delay, stay):
            kernel = np.exp(-(CLOCK - delay).clip(0) / stay) * np.clip(2 * (CLOCK - delay) + 1, 0, 1)
            return np.convolve(curve, kernel / kernel.sum())[: len(CLOCK)]

        def organ(peak, delay, stay):
            curve = passed(left, delay, stay)
            return peak * curve / curve[:110].max()

        width, transit = spread(0.8, 2.8), between(2, 7.5)
        since = (CLOCK - 12).clip(0) / width
        right = since**2.5 * np.exp(-since)
        right += between(0.2, 0.6) * passed(right, between(10, 20), 5) + between(0.3, 1.5) * passed(
            right, 6, 60
        )
        left = passed(right, transit, spread(0.7, 3))
        right, left = right / left.max(), left / left.max()
        uptake, delay, stay = spread(0.06, 0.38), between(0.3, 3), spread(4, 50)
        muscle = organ(uptake, delay, stay) + between(0, 0.06) * left
        deficit = between(0.25, 0.92)
        base = spread(0.025, 0.35)
        blood, fat = (
            base * spread(0.55, 1.4),
            base * spread(0.6, 1.3) if self.chance(0.2) else base * spread(1.5, 6),
        )
        table = {  # signal before contrast, and concentration
            "left": (blood, left),
            "right": (blood * spread(0.85, 1.2), right * between(0.8, 1.1)),
            "vessel": (blood, passed(left, between(0.5, 2), 1) * between(0.6, 1)),
            "muscle": (base, muscle),
            "lesion": (
                base * spread(0.8, 1.1),
                organ(uptake * (1 - deficit), delay + between(0, 3), stay * 2),
            ),
            "fat": (fat, organ(spread(0.002, 0.03), 4, 40)),
            "lung": (base * between(0.05, 0.7), passed(right, transit / 2, 1.5) * spread(0.01, 0.25)),
            "lung vessel": (
                base * between(0.3, 1),
                passed(right, between(0.2, 1) * transit, 1) * between(0.2, 0.8),
            ),
            "liver": (base * spread(0.7, 3), organ(spread(0.01, 0.15), between(4, 14), 50)),
            "gut": (base * spread(0.3, 3), organ(spread(0.01, 0.35), between(2, 8), spread(5, 40))),
            "soft": (base * spread(0.5, 1.6), organ(spread(0.003, 0.05), 4, 40)),
            "dark": (base * between(0.05, 0.6), muscle * between(0, 0.4)),
        }
        bend = spread(0.7, 4) if self.chance(0.75) else 0.01
        peak = CLOCK[left.argmax()]
        start = between(2, 11) if self.chance(0.7) else between(11, 11.5 + transit)
        end = peak + (between(15, 50) if self.chance(0.65) else between(2, 15))
        times = np.arange(start, end, spread(0.5, 1.4))
        signals = {
            name: level + np.interp(times, CLOCK, np.expm1(-bend * curve) / np.expm1(-bend))
            for name, (level, curve) in table.items()
        }
        if not self.plain and self.chance(0.5):  # inflow, or what an earlier injection left
            signals["left"] += blood * between(0, 1) * np.exp((times[0] - times) / spread(1, 8))
        seen = signals["left" if self.subject == "long axis" else self.subject]
        if self.rough:
            seen = seen + between(0, 1.5) * signals["muscle"] + spread(0.01, 0.3) * signals["right"]
        seen = seen + self.is_closed * self.spread(0.5, 15) * signals["muscle"]
        self.weights = phase_weights(seen + self.rng.normal(0, 0.008, len(times)))
        self.tissues = {name: (self.weights @ curve).astype(np.float32) for name, curve in signals.items()}
        self.enhancement = float(np.ptp(signals["muscle"]))
        self.image = np.zeros((len(self.weights), SIZE, SIZE), np.float32)

    def paint_surroundings(self):
        between, inside = self.between, self.inside
        self.paint(1, "soft" if self.plain or self.chance(0.4) else "fat", 0.3)
        if self.plain and self.chance(0.2):
            return
        ragged = self.field(6) * between(0, 0.12) * (not self.plain)
        first, last = between(-2.5, -1.3), between(-0.2, 1.2)
        lung = np.maximum(
            *((self.z * complex(np.exp(-1j * a))).imag * s for a, s in ((first, -1), (last, 1)))
        )
        if last - first > 2.8 or self.chance(0.4):
            lung = (self.z * complex(np.exp(-0.5j * (first + last)))).real * -1 + between(-0.3, 0.5)
        lung = inside(lung + ragged)
        self.paint(lung, "lung", 0.3)
        if not self.plain:
            spots = self.field(1) + 0.5 * self.field(6) - between(1.2, 2.6)
            self.paint(lung * spots.clip(0, 1), "lung vessel")
        for tissue, side in (("gut", between(0.3, 1.5)), ("liver", between(1.3, 2.3))):
            if self.chance(0.85 if tissue == "liver" else 0.5):
                depth = between(0.5, 1.5)
                middle = (between(0.9, 1.45) + depth) * np.exp(1j * side)
                shape = self.ellipse(middle.real, middle.imag, depth, depth * between(1, 2.2), side) + ragged
                self.paint(inside(shape - between(0, 0.1)) * (not self.plain), "dark")
                self.paint(inside(shape), tissue, 0.25)
        chest = between(1.5, 2.8) - (self.z * complex(np.exp(1j * between(2.1, 3.2)))).real + ragged
        for tissue in self.rng.permutation(["fat", "soft", "dark"]):
            self.paint(inside(chest), tissue, 0.4)
            chest = chest + between(0.05, 0.4)
        for tissue in self.rng.choice(list(self.tissues), self.rng.integers(0, 3)):
            middle = between(1.5, 2.4) * np.exp(1j * between(0, 7))
            shape = self.ellipse(middle.real, middle.imag, *between(0.08, 0.45, 2).tolist(), between(0, 7))
            self.paint(inside(shape + ragged), tissue, 0.2)

    def paint_heart(self):
        between, inside = self.between, self.inside
        if self.subject == "vessel" or self.chance(0.4):
            shape = np.abs(self.z - self.vessel[0]) - self.vessel[1]
            self.paint(inside(shape - between(0, 0.08)), "soft")
            self.paint(inside(shape), "vessel", 0.1)
        squeeze = self.squeeze
        outer = 1 + self.wave(0, 0.05, 0.025, 0.012, 0.006) * between(0.3, 1.4)
        outer -= between(0, 0.12) * self.chance(0.4) * np.cos(ANGLES).clip(None, 0) ** 4  # a flat septum
        thickness = (0.19 + (0.28 if self.plain else 0.19) * squeeze) * self.spread(0.8, 1.25)
        thickness = thickness * np.exp(self.wave(0.14, 0.08, 0.04, 0.02) * between(0.2, 1.3))
        if self.subject == "long axis":
            outer = outer / np.hypot(np.cos(ANGLES), np.sin(ANGLES) / between(2, 3))
            thickness = thickness * np.clip(3 * (np.sin(ANGLES) + 0.85), -1, 1)
        inner = np.maximum(outer - thickness, 0.25)
        # The label is the compact muscle that fills the slice's whole depth. In a real heart it is lined with
        # trabeculae, in both ventricles, and its sloping surfaces fade over a millimetre or two.
        compact = self.r - self.around(outer), self.r - self.around(inner)
        fade = 1.0
        if not self.plain:
            fade = between(1.3, 2.6)
            outer = outer + between(0.03, 0.065) - between(0, 0.06) * np.cos(ANGLES).clip(None, 0)
            lining = (between(0.04, 0.08) + squeeze * between(0, 0.12)) * np.exp(
                self.wave(0.2, 0.15, 0.1, 0.1)
            )
            inner = np.maximum(inner - lining, 0.2)
        epi, endo = self.r - self.around(outer), self.r - self.around(inner)
        has_right = self.subject == "right" or self.chance(0.94)
        size = between(0.3, 1.3) * (1 - 0.45 * squeeze)
        reach = between(0.35, 0.95)
        right = self.ellipse(
            -reach, between(-0.1, 0.3), 1 + size - reach, between(0.75, 1.35), self.rng.normal(0, 0.25)
        )
        right = right + self.field(6) * between(0, 0.07) * (not self.plain)
        right = np.maximum(right, self.u - between(0, 0.4)) if has_right else np.full_like(epi, 9)
        free_wall = between(0.04, 0.12 + 0.1 * squeeze) * self.chance(0.92)
        self._paint_fat(np.minimum(epi, right - free_wall), epi)
        self.paint(inside(right - free_wall), "muscle", 0.15)
        strands = (
            0
            if self.plain
            else self.field(self.rng.choice([1, 1.5])) + between(-2.2, 0.2) + squeeze + self.is_closed
        )
        self.paint(inside(right) * (1 - between(0.4, 1) * np.clip(strands, 0, 1)), "right", 0.15)
        self.paint(inside(epi, fade), "muscle", 0.1)
        self._paint_lesions(epi, endo)
        self.paint(inside(endo, fade) * self._blood_share(endo, inner, squeeze), "left", 0.1)
        if not self.plain and self.chance(0.4):  # the dark rim of motion during the readout
            rim = inside(np.abs(endo - 0.04) - 0.04) * np.clip(self.field(6) + 0.5, 0, 1) * inside(-endo)
            rise = (self.tissues["left"] - self.tissues["muscle"]).clip(0)[:, None, None]
            self.image *= 1 - between(0, 0.6) * rim * rise / (rise.max() + 1e-6)
        self._label(
            *compact, (np.abs(epi) < 0.6 / self.scale) & (right < free_wall / 3), np.maximum(right, -epi)
        )

    def _paint_fat(self, heart, epi):
        between, inside = self.between, self.inside
        if self.chance(0.35 if self.plain else 0.05):
            return
        depth = between(-0.05, 0.16) + between(0, 0.1) * self.field(6) - between(0, 0.12) * self.u.clip(-1, 1)
        if not self.plain and self.chance(0.5):  # the pericardium, or fluid in it
            self.paint(inside(heart - depth - between(0.02, 0.1)), self.rng.choice(["dark", "soft"]))
        self.paint(inside(heart - depth), "fat", 0.25)
        if self.plain:
            return
        if self.chance(0.7):  # fat and water cancel where they share a pixel
            line = inside(np.abs(heart - 0.02) - between(0.015, 0.05)) * np.clip(self.field(6) + 1.2, 0, 1)
            self.paint(line, "dark")
        for angle in self.rng.normal([-1.9, 1.9, 0], [0.3, 0.3, 1]):  # coronary vessels
            if self.chance(0.4):
                gap = np.hypot(epi - between(0.04, 0.14), self.angle - angle)
                self.paint(inside(gap - between(0.03, 0.08)), "vessel")

    def _paint_lesions(self, epi, endo):
        depth = endo / np.maximum(endo - epi, 0.01)
        for _ in range(self.rng.choice(3, p=[0.35, 0.45, 0.2])):
            away = np.abs((ANGLES - self.between(0, 7) + np.pi) % (2 * np.pi) - np.pi)
            extent = self.between(0.25, 1.3) if self.chance(0.9) else 4
            sector = self.around(np.clip((extent - away) / self.spread(0.05, 0.6) + 0.5, 0, 1))
            layer = np.clip((self.between(0.35, 1.6) - depth) / self.spread(0.1, 0.8) + 0.5, 0, 1)
            self.paint(sector * layer * self.inside(epi), "lesion")

    def _blood_share(self, endo, inner, squeeze):
        """What papillary muscles, trabeculae and the apex's slope leave of the cavity."""
        between = self.between
        share = np.ones_like(endo)
        radius = float(inner.mean())
        for angle in self.rng.normal([-0.8, 0.9, -0.8, 0.9], [0.3, 0.3, 0.6, 0.6])[: self.rng.integers(0, 5)]:
            size = between(0.06, 0.16 + 0.05 * squeeze)
            gap = size * between(0.4, 1.3) + between(0, 0.16) * (1 - squeeze)
            middle = (np.interp(angle, ANGLES, inner) - gap) * np.exp(1j * angle)
            shape = self.ellipse(middle.real, middle.imag, size, size * between(0.8, 1.5), angle)
            share *= 1 - between(0.75, 1) * self.inside(shape + 0.025 * self.field(1.5) * (not self.plain))
        if self.plain:
            ridges = self.around(self.wave(*[0] * 7, *[0.35] * 11).clip(0) * (np.cos(ANGLES) > -0.5))
            return share * self.inside(endo + ridges * between(0, 0.12)) if self.chance(0.4) else share
        zone = radius * between(0.03, 0.3 + 0.9 * squeeze**2) * np.exp(between(0, 0.7) * np.cos(self.angle))
        zone = zone + self.is_closed * radius * between(0.7, 1.6)
        ridges = self.around(self.wave(*[0.33] * 18)) * between(0, 1) + self.field(self.rng.choice([1, 1.5]))
        solid = np.clip((1 + endo / zone) * between(1, 2.5) + between(0.15, 0.7) * ridges - 0.2, 0, 1)
        return share * (
            1 - between(0.85 if self.is_closed else 0.5, 0.97) * solid * np.clip(2 + endo / zone, 0, 1)
        )

    def _label(self, epi, endo, septum, right):
        self.labels = np.zeros((len(Labels._fields), SIZE, SIZE), np.float32)
        self.labels[4], self.labels[5] = 0.5, not self.plain
        if self.subject != "left":
            return
        self.labels[:3] = self.inside(epi), self.inside(endo), self.inside(right)
        self.labels[4] = self.inside(self.v, blur=12)
        turn = self.angle % (2 * np.pi)
        for angle in (turn[septum].min(), turn[septum].max()) if septum.any() else ():
            self.labels[3] += np.exp(-0.5 * (epi**2 + (turn - angle) ** 2) / 0.12**2)
        self.labels[3] = self.labels[3].clip(0, 1)

    def scan(self):
        """Shading, leftover motion, a limited k-space, noise, and what software does to a scan afterwards."""
        between, rng = self.between, self.rng
        slope = rng.normal(0, 0.22, 2) * self.chance(0.8)
        image = self.image * np.exp(slope[0] * self.u + slope[1] * self.v - between(0, 0.25) * self.u).clip(
            0.2, 4
        )
        frames = 1 / (self.weights**2).sum(axis=1)[:, None, None]
        noise = self.enhancement * self.spread(0.02, 0.3) / np.sqrt(frames)
        padded = np.pad(image, ((0, 0), (4, 4), (4, 4)), "edge").astype(np.float32)
        kx, ky = fft.fftfreq(SIZE + 8)[:, None], fft.rfftfreq(SIZE + 8)
        sway = self.scale * (self.spread(0.01, 0.15) if self.rough else self.spread(0.002, 0.025))
        axis = np.exp(1j * between(0, 7))
        along = 2 * np.pi * sway * (kx * axis.real + ky * axis.imag)
        moved = np.exp(
            1j * along * rng.normal(size=frames.shape) / np.sqrt(frames) - along**2 * (1 - 1 / frames) / 2
        )
        cut = (
            self.spread(0.26 if self.plain else 0.2, 0.6) * np.array([1, between(0.7, 1)])[rng.permutation(2)]
        )
        window = (np.abs(kx) <= cut[0]) & (ky <= cut[1])
        window = window * np.exp(
            -between(0, 1)
            * self.chance(0.15 if self.plain else 0.6)
            * ((kx / cut[0]) ** 2 + (ky / cut[1]) ** 2)
        )
        grain = fft.rfft2(rng.standard_normal(padded.shape, np.float32)) * noise / np.sqrt(np.mean(window**2))
        spectrum = ((fft.rfft2(padded) * moved + grain) * window).astype(np.complex64)
        image = np.hypot(fft.irfft2(spectrum)[:, 4:-4, 4:-4], noise * np.sqrt(frames) * between(0, 1))
        if self.chance(0.15):  # a display window
            image = np.minimum(image, self.tissues["left"].max() * between(0.6, 1))
        if self.chance(0.12):  # concentration, or a subtracted baseline
            image = image - image[0] + noise[0] * self.field(1) * 0.5
        if self.chance(0.25):  # a tight crop
            middle = np.unravel_index(self.r.argmin(), self.r.shape) if self.subject == "left" else (32, 32)
            for axis in 0, 1:
                low, high = middle[axis] + self.scale * between(1.1, 1.9, 2) * [-1, 1]
                image = image.take(np.arange(SIZE).clip(int(low), int(high)), axis + 1)
        return image.astype(np.float32)
