//! What a model knows of the sizes that it will run at.

use gradfuse_ir::{Bindings, Graph, Guard, Result, Target};
use gradfuse_passes::{Hinting, SizeClass, SizeClasses, check_bindings};

use crate::Model;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sizes {
    /// They pass to every model that is derived from this one.
    pub hints: Bindings,
    pub hinting: Hinting,
    /// Those of the run that the model was made for. They pick a class, and change nothing in it.
    pub of_run: Option<Bindings>,
}

impl Sizes {
    /// The hints for the dims that one block of the model has.
    pub fn of_block(&self, block: &Graph) -> Self {
        let axes = block.inputs().flat_map(|(_, input)| &block.ty(input).shape);
        let own = axes.filter_map(|axis| self.hints.get_key_value(axis.as_symbol()?));
        let hints = own.map(|(name, &length)| (name.clone(), length)).collect();
        Self { hints, hinting: self.hinting, of_run: None }
    }
}

impl Model {
    /// Says how long some open dims are likely to be, in place of the compiler's guess. Any other
    /// lengths still run. The hints pick the class of size that is compiled first, and shown by
    /// [`Self::emit`], and those that a saved program holds.
    ///
    /// ```
    /// use gradfuse::{Bindings, Model, Stage};
    ///
    /// let model = Model::from_text("gradfuse 1\ninput x: f32[N, D]\noutput y = softmax(x)")?;
    /// let hinted = model.with_hints(&Bindings::from([("D".into(), 200)]))?;
    /// assert!(hinted.emit(Stage::Loops, Some("sm_90".parse()?))?.contains("D <= 256"));
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    pub fn with_hints(&self, lengths: &Bindings) -> Result<Self> {
        check_bindings(&self.graph, lengths)?;
        let mut model = self.clone();
        model.sizes.hints.extend(lengths.clone());
        Ok(model)
    }

    pub(crate) fn size_classes(&self, target: Target) -> Result<SizeClasses> {
        SizeClasses::of(self.general()?, target, &self.sizes.hints, self.sizes.hinting)
    }

    /// The class of the model's run, or else the likeliest, with the guard that its runs alone pass.
    pub(crate) fn first_class(&self, target: Target) -> Result<(Guard, SizeClass)> {
        // Each block has classes of its own.
        if self.general()?.has_control_flow() {
            return Ok(Default::default());
        }
        let classes = self.size_classes(target)?;
        Ok(classes.at(&self.first_lengths(&classes)))
    }

    pub(crate) fn first_lengths(&self, classes: &SizeClasses) -> Bindings {
        self.sizes.of_run.clone().unwrap_or_else(|| classes.likeliest_lengths())
    }
}
