//! Writes a model's tuning file, and matches one that is read with the plan that it is for.

use std::path::{Path, PathBuf};

use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Bindings, Error, Result, Target, ensure, invalid};
use gradfuse_passes::{Hinting, Settings, Tuning, check_bindings, gemm_tunings};
use itertools::Itertools;

use crate::Model;
use crate::cache::graph_digest;
use crate::files::naming;

/// Enough to tell a user's graphs apart.
const DIGEST_DIGITS: usize = 16;

#[derive(Debug)]
pub(crate) struct TuningFile {
    path: PathBuf,
    tuning: Tuning,
}

impl Model {
    /// Takes the choices of its GEMMs from a file that [`crate::Stage::Tuning`] wrote. They are for
    /// the first class of size, or for one of a saved program's, and pass to no derived model.
    #[doc(hidden)]
    pub fn with_tuning(&self, path: &Path) -> Result<Self> {
        let read = || Tuning::parse(&encoding_rs::UTF_8.decode(&map_file(path)?).0);
        let file = TuningFile { path: path.into(), tuning: naming(path, read)? };
        self.ensure_tunable()?;
        Ok(Self { tuning: Some(file.into()), ..self.planned_as_for_runs() })
    }

    pub(crate) fn tuning_for(&self, target: Target) -> Result<Tuning> {
        self.ensure_tunable()?;
        let model = self.planned_as_for_runs();
        let sizes = model.first_lengths(&model.size_classes(target)?);
        Ok(Tuning {
            graph: self.digest()?,
            target: target.to_string(),
            tf32: self.tf32,
            sizes: sizes.into_iter().map(|(name, length)| (name.to_string(), length)).collect(),
            gemms: gemm_tunings(self.general()?, model.first_settings(target)?)?,
        })
    }

    /// A command that runs a model takes no hints, and a tuning must fit the plan that it times.
    fn planned_as_for_runs(&self) -> Self {
        let mut model = self.clone();
        model.sizes.hinting = Hinting::PickOnly;
        model
    }

    pub(crate) fn tuned(&self, mut settings: Settings) -> Result<Settings> {
        self.tune_one_of(std::slice::from_mut(&mut settings))?;
        Ok(settings)
    }

    /// They differ only in their class of size, and one must have the file's.
    pub(crate) fn tune_one_of(&self, all: &mut [Settings]) -> Result<()> {
        let Some(TuningFile { path, tuning }) = self.tuning.as_deref() else { return Ok(()) };
        let target = all[0].target;
        naming(path, || {
            self.ensure_is_for(tuning, target)?;
            let lengths: Bindings =
                tuning.sizes.iter().map(|(name, &length)| (name.as_str().into(), length)).collect();
            check_bindings(self.general()?, &lengths)?;
            let class = self.size_classes(target)?.at(&lengths).1;
            let own = all.iter_mut().find(|settings| settings.sizes == class);
            let listed = || lengths.iter().map(|(name, it)| format!("{name}={it}")).join(" ");
            let own = own.ok_or_else(|| {
                invalid!(
                    "it is for another class of size, that of {}; use those lengths, \
                     or write it again with a --hint for each of the present ones",
                    listed()
                )
            })?;
            own.tuning = tuning.gemms.clone();
            Ok(())
        })
    }

    fn ensure_tunable(&self) -> Result<()> {
        if self.graph.has_control_flow() {
            return Err(Error::Unsupported("a model with control flow cannot be tuned".into()));
        }
        Ok(())
    }

    fn ensure_is_for(&self, tuning: &Tuning, target: Target) -> Result<()> {
        ensure!(
            tuning.graph == self.digest()?,
            "it is for another graph, or for this one with other fixed dims or constants"
        );
        let own = &tuning.target;
        ensure!(*own == target.to_string(), "it is for the target {own}, and this is {target}");
        let how = if tuning.tf32 { "with" } else { "without" };
        ensure!(tuning.tf32 == self.tf32, "it was written {how} --tf32, and must be used so");
        Ok(())
    }

    fn digest(&self) -> Result<String> {
        Ok(graph_digest(self.general()?).to_hex()[..DIGEST_DIGITS].into())
    }
}
