//! The second launch of a split-K GEMM. Each thread adds up the parts of a few results, in order.

use gradfuse_ir::Comparison;
use gradfuse_ir::kernel::{Statement, VectorType};

use super::{launch, zeros};
use crate::emit::Emitted;
use crate::gpu::emit::access::read;
use crate::gpu::schedule::{Gemm, SplitKSum};
use crate::loop_ir::{Context, points_of};

impl SplitKSum {
    pub(super) fn emit(&self, gemm: &Gemm, context: &Context) -> Emitted {
        let results = points_of(&self.digits);
        let emitted = launch(&self.grid, &self.epilogue, context, |builder| {
            let [position, end] = [&self.first, &results].map(|it| builder.dim(it));
            let is_inside = builder.code.compare(Comparison::Lt, position, end);
            builder.code.open_if(is_inside);
            let ty = VectorType { dtype: gemm.dtype, lanes: self.epilogue.lanes };
            let sum = zeros(&mut builder.code, ty, 1)[0];
            builder.open_loop(&gemm.part);
            let offset = builder.dim(&(&results * &gemm.part + &self.first));
            let ((memory, offset), code) =
                (builder.address(self.partials, offset), &mut builder.code);
            let (earlier, partial) = (code.read(sum), read(code, memory, offset, ty));
            let total = code.add(earlier, partial);
            code.push(Statement::Assign(sum, total));
            code.close();
            let total = code.read(sum);
            builder.bind_digits(&self.digits, position);
            self.epilogue.emit(builder, total);
            builder.code.close();
        });
        Emitted { work: Some(self.work.clone()), ..emitted }
    }
}
