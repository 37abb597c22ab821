//! Log-mel features as a graph, from `[1, samples]` to `[1, bands, frames]`. A frame lasts 25 ms, and
//! one begins every 10 ms.

use std::f64::consts::TAU;

use gradfuse_compiler::{Builder, DType, Dim, Model, Result, Tensor, Tracer, Type, Window};
use gradfuse_ir::Slide;
use itertools::iproduct;

pub const FRAMES_A_SECOND: u32 = 100;

const PRE_EMPHASIS: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recipe {
    /// Slaney's mel scale and centred Hann windows. Each band then gets mean 0 and variance 1.
    Nemo,
    /// Kaldi's fbank as icefall and sherpa-onnx set it: samples up to 1, and mirrored edges.
    Kaldi,
    /// Kaldi's own defaults, as in WeNet: samples of 16 bits, and only whole frames.
    Wenet,
}

struct Framing {
    hop: usize,
    window: usize,
    /// That of the Fourier transform.
    length: usize,
}

impl Recipe {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Nemo, Self::Kaldi, Self::Wenet]
            .into_iter()
            .find(|it| format!("{it:?}").eq_ignore_ascii_case(name))
    }

    pub fn graph(self, rate: u32, bands: usize) -> Result<Model> {
        let (builder, window) = (Builder::new(), rate as usize / 40);
        let framing = Framing {
            hop: (rate / FRAMES_A_SECOND) as usize,
            window,
            length: window.next_power_of_two(),
        };
        let x = builder.input("waveform", Type::new(DType::F32, [Dim::from(1), "samples".into()]));
        let frames =
            if self == Self::Nemo { framing.centred(x) } else { framing.of_kaldi(x, self) };
        let filters = self.filters(rate, framing.length, bands)?;
        let energies =
            framing.powers(frames)?.contract(builder.constant(filters), "ntf,fm->nmt".parse()?);
        let features = match self {
            Self::Nemo => standardized((energies + 2f64.powi(-24)).log()),
            Self::Kaldi | Self::Wenet => energies.max(f64::from(f32::EPSILON)).log(),
        };
        builder.output("features", features);
        Model::from_graph(builder.finish()?)
    }

    /// Triangles, as `[frequencies, bands]`. Kaldi's are straight in mels, and Slaney's in hertz.
    fn filters(self, rate: u32, length: usize, bands: usize) -> Result<Tensor> {
        let nyquist = f64::from(rate) / 2.0;
        let (low, high) = match self {
            Self::Nemo => (0.0, slaney_mels(nyquist)),
            Self::Kaldi => (kaldi_mels(20.0), kaldi_mels(nyquist - 400.0)),
            Self::Wenet => (kaldi_mels(20.0), kaldi_mels(nyquist)),
        };
        let corner = |at: usize| low + (high - low) * at as f64 / (bands + 1) as f64;
        let weight = |(bin, band): (usize, usize)| {
            let (hertz, mels) = (
                bin as f64 * f64::from(rate) / length as f64,
                [0, 1, 2].map(|it| corner(band + it)),
            );
            let (at, [left, peak, right]) = if self == Self::Nemo {
                (hertz, mels.map(slaney_hertz))
            } else {
                (kaldi_mels(hertz), mels)
            };
            let height = if self == Self::Nemo { 2.0 / (right - left) } else { 1.0 };
            height * ((at - left) / (peak - left)).min((right - at) / (right - peak)).max(0.0)
        };
        let bins = length / 2 + 1;
        Tensor::from_values(DType::F32, &[bins, bands], iproduct!(0..bins, 0..bands).map(weight))
    }
}

impl Framing {
    /// The frames of the signal with zeros around it, as `[1, frames, window]`.
    fn centred<'b>(&self, x: Tracer<'b>) -> Tracer<'b> {
        let samples = x.count(&[1]);
        let earlier = x.pad_axis(1, Window::contiguous(1, &samples + 1), 0.0);
        let x = x - earlier.slice_axis(1, Window::contiguous(0, &samples)) * PRE_EMPHASIS;
        let x =
            x.pad_axis(1, Window::contiguous(self.window / 2, &samples + self.window as i64), 0.0);
        let count = samples.floor_div(self.hop);
        self.frames(x).slice_axis(1, Window::contiguous(0, count)) * self.hann(x)
    }

    fn of_kaldi<'b>(&self, x: Tracer<'b>, recipe: Recipe) -> Tracer<'b> {
        let (builder, samples) = (x.builder(), x.count(&[1]));
        let frames = if recipe == Recipe::Wenet {
            self.frames(x * 32768.0)
        } else {
            let count = (&samples + (self.hop / 2) as i64).floor_div(self.hop);
            let starts = builder.iota(&count, DType::I64).unsqueeze(&[1]) * self.hop as i64;
            let at = starts + builder.iota(self.window, DType::I64)
                - (self.window / 2 - self.hop / 2) as i64;
            let at = (-at - 1).where_true(at.lt(0), at.min(-at + &(&samples * 2 - 1)));
            let shape = [1.into(), count, self.window.into()];
            x.gather(at.reshape(&[1.into(), at.ty().elements()]), 1).reshape(&shape)
        };
        let frames = frames - frames.sum(&[2]) / self.window as f64;
        let earlier = (builder.iota(self.window, DType::I64) - 1).max(0).with_rank(3);
        // Povey's window.
        (frames - frames.gather(earlier, 2) * PRE_EMPHASIS) * self.hann(x).max(0.0).pow(0.85)
    }

    fn frames<'b>(&self, x: Tracer<'b>) -> Tracer<'b> {
        let (length, size, step) = (x.count(&[1]), self.window.into(), self.hop as i64);
        x.unfold(vec![Slide { axis: 1, length, size, step, dilation: 1 }])
    }

    fn hann<'b>(&self, like: Tracer<'b>) -> Tracer<'b> {
        let angles =
            like.builder().iota(self.window, DType::F32) * (TAU / (self.window - 1) as f64);
        0.5 - angles.cos() * 0.5
    }

    fn powers<'b>(&self, frames: Tracer<'b>) -> Result<Tracer<'b>> {
        let settings = [("length", (self.length as i64).into()), ("onesided", true.into())];
        let spectrum =
            frames.builder().composite("dft", &[Some(frames.unsqueeze(&[3]))], &settings)?[0];
        Ok((spectrum * spectrum).sum(&[3]).squeeze(&[3]))
    }
}

/// By the unbiased variance over the frames.
fn standardized(x: Tracer) -> Tracer {
    let count = x.count(&[2]);
    let centred = x - x.sum(&[2]) / &count;
    centred / (((centred * centred).sum(&[2]) / &(count - 1).greatest(1)).sqrt() + 1e-5)
}

fn kaldi_mels(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// Linear up to 15 mels at 1 kHz, and then 27 mels for each factor of 6.4.
fn slaney_mels(hertz: f64) -> f64 {
    if hertz < 1e3 { 15e-3 * hertz } else { 15.0 + 27.0 * (hertz / 1e3).log(6.4) }
}

fn slaney_hertz(mels: f64) -> f64 {
    if mels < 15.0 { mels / 15e-3 } else { 1e3 * 6.4f64.powf((mels - 15.0) / 27.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From onnx-asr's export of NeMo's front end, and from torchaudio's `kaldi.fbank`.
    #[test]
    fn each_recipe_gives_its_references_features() {
        let samples = (0..1234).map(|it| f64::from(it * it % 101) / 101.0 - 0.5);
        let samples = Tensor::from_values(DType::F32, &[1, 1234], samples).unwrap();
        for (recipe, frames, expected) in [
            (Recipe::Nemo, 7, [-2.246, 0.373, 0.377]),
            (Recipe::Kaldi, 8, [-0.709, 0.239, 4.726]),
            (Recipe::Wenet, 6, [20.119, 19.676, 27.418]),
        ] {
            let inputs = [("waveform".into(), samples.clone())].into();
            let features =
                &recipe.graph(16_000, 80).unwrap().interpret(&inputs).unwrap()["features"];
            let at = [10 * frames, 40 * frames + 3, 80 * frames - 1];
            let got = at.map(|it| features.values().nth(it).unwrap().as_f64());
            assert_eq!(features.shape(), [1, 80, frames]);
            assert!(
                got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3),
                "{recipe:?} {got:?}"
            );
        }
    }
}
