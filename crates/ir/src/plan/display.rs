//! A plan as text, for people.

use std::fmt;

use itertools::{Itertools, chain};

use super::{Buffer, Plan, PlannedCheck, Storage, Turns};
use crate::Listing;
use crate::text::spelling::{Name, Text};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut listing = Listing::default();
        self.setup.iter().for_each(|setup| setup.list(&mut listing, "setup "));
        self.list(&mut listing, "");
        f.write_str(&listing.finish())
    }
}

impl Plan {
    fn list(&self, listing: &mut Listing, prefix: &str) {
        for each in &self.signature.requirements {
            let [left, right] = [&each.left, &each.right].map(|side| listing.dim(side));
            listing.line(&format!("require {left} == {right}"));
        }
        for (position, Buffer { dtype, elements, storage }) in self.buffers.iter().enumerate() {
            let storage = match storage {
                Storage::Input(at) => format!("input {}", Name(&self.signature.inputs[*at].0)),
                Storage::Output(at) => format!("output {}", Name(&self.signature.outputs[*at].0)),
                Storage::Constant(_) => "constant".into(),
                Storage::Kept(at) => format!("output {at} of the setup"),
                Storage::Workspace { launches } => {
                    format!("workspace of launches {} to {}", launches.start(), launches.end())
                }
                Storage::Scratch { launch } => format!("scratch of launch {launch}"),
                Storage::Failures => "failures".into(),
            };
            let elements = listing.dim(elements);
            listing.line(&format!("{prefix}b{position}: {dtype}[{elements}] = {storage}"));
        }
        for (position, launch) in self.launches.iter().enumerate() {
            let repeat = self.repeat_of(position);
            if let Some(repeat) = repeat.filter(|it| it.launches.start == position) {
                repeat.turns.open(listing);
            }
            let buffers = launch.buffers.iter().map(|buffer| format!("b{}", buffer.0));
            let sizes = launch.sizes.iter().map(|size| listing.dim(size));
            let arguments = chain(buffers, sizes).join(", ");
            let (kernel, tasks) = (launch.kernel, listing.dim(&launch.tasks));
            let threads = match launch.threads {
                1 => String::new(),
                threads => format!(" threads={threads}"),
            };
            let lasts = repeat.is_some_and(|it| it.lasting.contains(&position));
            let lasts = if lasts { " lasting" } else { "" };
            let label = Text(&launch.label);
            listing.unbroken(&format!(
                "{prefix}launch {position}: kernel_{kernel} tasks={tasks}{threads}{lasts} {label}"
            ));
            listing.line(&format!("  ({arguments})"));
            if repeat.is_some_and(|it| it.launches.end == position + 1) {
                listing.close();
            }
        }
        for PlannedCheck { check, shape } in &self.checks {
            let shape = shape.iter().map(|length| listing.dim(length)).join(", ");
            listing.line(&format!("check [{shape}] {}", Text(&check.message)));
        }
    }
}

impl Turns {
    /// Begins the block of what is repeated.
    pub fn open(&self, listing: &mut Listing) {
        let count = listing.dim(&self.count);
        listing.open(&format!("repeat {} < {count}", Name(&self.counter)));
        if self.strand != self.count {
            let strand = listing.dim(&self.strand);
            listing.line(&format!("in strands of {strand}"));
        }
        for (name, value) in &self.dims {
            let value = listing.dim(value);
            listing.line(&format!("{} = {value}", Name(name)));
        }
    }
}
