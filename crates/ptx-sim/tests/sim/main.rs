//! Small kernels in PTX, most of them broken on purpose.

mod approximations;
mod arithmetic;
mod async_copy;
mod control;
mod limits;
mod matrix;
mod memory;
mod races;
mod text;
mod traffic;

use gradfuse_ptx_sim::{Device, Error, Kernel, Module, Traffic};

const HEADER: &str = ".version 7.0\n.target sm_80\n.address_size 64\n";

/// The length of `%in` and `%out`, in words of 32 bits.
const WORDS: usize = 256;

/// A kernel around `body`. `%in` holds 0, 1, 2 and so on, and `%out` and `tile` are unwritten.
/// `%my_in`, `%my_out` and `%my_tile` point to the word that has the thread's number.
fn source(body: &str) -> String {
    format!(
        "{HEADER}.visible .entry trial(.param .u64 in, .param .u64 out) {{
        .reg .pred %p<4>;
        .reg .b16 %h<4>;
        .reg .b32 %r<8>, %thread, %block;
        .reg .b64 %d<4>, %in, %out, %my_in, %my_out, %my_tile;
        .shared .align 16 .b8 tile[256];
        ld.param.u64 %in, [in];
        ld.param.u64 %out, [out];
        mov.u32 %thread, %tid.x;
        mov.u32 %block, %ctaid.x;
        mov.u64 %my_tile, tile;
        mad.wide.u32 %my_in, %thread, 4, %in;
        mad.wide.u32 %my_out, %thread, 4, %out;
        mad.wide.u32 %my_tile, %thread, 4, %my_tile;
        {body}
        }}"
    )
}

fn kernel(source: &str) -> Kernel {
    Module::parse(source).unwrap().kernel("trial").unwrap()
}

struct Bench {
    device: Device,
    input: u64,
    output: u64,
}

impl Bench {
    fn new() -> Self {
        let mut device = Device::default();
        let [input, output] = [(); 2].map(|()| device.allocate(4 * WORDS).unwrap());
        let counting: Vec<_> = (0..WORDS as u32).flat_map(u32::to_le_bytes).collect();
        device.write(input, &counting).unwrap();
        Self { device, input, output }
    }

    fn launch(&mut self, blocks: u32, threads: u32, body: &str) -> Result<Traffic, Error> {
        self.device.launch(&kernel(&source(body)), blocks, threads, &[self.input, self.output])
    }

    fn output(&self, words: usize) -> Vec<u32> {
        let mut bytes = vec![0; 4 * words];
        self.device.read(self.output, &mut bytes).unwrap();
        bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }
}

/// The `%r0` with which each thread of one block ends.
fn results(threads: u32, body: &str) -> Vec<u32> {
    let mut bench = Bench::new();
    bench.launch(1, threads, &format!("{body}\nst.global.b32 [%my_out], %r0;")).unwrap();
    bench.output(threads as usize)
}

fn marked_line(source: &str) -> usize {
    1 + source.lines().position(|line| line.ends_with("// here")).unwrap()
}

/// The launch must fail at the line that ends in `// here`. `expected` is the rest of the message.
#[track_caller]
fn fails(blocks: u32, threads: u32, body: &str, expected: &str) {
    let message = Bench::new().launch(blocks, threads, body).unwrap_err().to_string();
    assert_eq!(message, format!("trial, PTX line {}, {expected}", marked_line(&source(body))));
}
