//! An agent that renders the Mandelbrot set as a BMP file, a strip at a time.
//!
//! It saves a checkpoint every few strips. After a crash the server takes the artifact back to
//! the last one, so the agent only has to go on from there.

use serde::{Deserialize, Deserializer, Serialize};
use taskkeep::{AgentError, AgentSpec, Artifact, Chunk, Content, Count, Ending, Part, Turn};

pub(super) const STRIP_ROWS: u32 = 8;
const STRIPS_IN_A_CHECKPOINT: u32 = 4;
const HEADER_BYTES: u32 = 54;

pub(super) fn spec() -> AgentSpec {
    let mut spec = AgentSpec::new("renderer", render)
        .description(r#"Renders the Mandelbrot set. Send a data part like {"width": 320, "height": 240, "iterations": 500}"#);
    spec.slots = 4;
    spec
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Picture {
    #[serde(deserialize_with = "whole")]
    pub(super) width: u32,
    #[serde(deserialize_with = "whole")]
    pub(super) height: u32,
    #[serde(deserialize_with = "whole")]
    pub(super) iterations: u32,
}

/// Clients that are built on protobuf write 320 as `320.0`.
fn whole<'de, D: Deserializer<'de>>(number: D) -> Result<u32, D::Error> {
    Count::deserialize(number).map(|count| count.0)
}

impl Default for Picture {
    fn default() -> Self {
        Self { width: 320, height: 240, iterations: 500 }
    }
}

async fn render(turn: Turn) -> Result<Ending, AgentError> {
    let asked = turn.message.parts.iter().find_map(|part| match &part.content {
        Content::Data(data) => Some(data.parse::<Picture>()),
        _ => None,
    });
    let picture = match asked.transpose() {
        Ok(picture) => picture.unwrap_or_default(),
        Err(error) => {
            return Ok(Ending::reject(format!("The data part is not a picture's size: {error}.")));
        }
    };
    if [picture.width, picture.height].iter().any(|side| !(1..=4096).contains(side))
        || picture.iterations > 1_000_000
    {
        return Ok(Ending::reject(
            "Each side must have 1 to 4096 pixels, with at most a million iterations.",
        ));
    }
    let strips = picture.height.div_ceil(STRIP_ROWS);
    for strip in turn.restore()?.unwrap_or(0)..strips {
        let bytes = tokio::task::spawn_blocking(move || picture.strip(strip)).await?;
        let artifact = Artifact::new("image", Part::file("mandelbrot.bmp", "image/bmp", bytes));
        let done = strip + 1;
        turn.chunk(Chunk { artifact, append: true, last_chunk: done == strips }).await?;
        if done % STRIPS_IN_A_CHECKPOINT == 0 {
            turn.save(&done).await?;
        }
    }
    Ok(Ending::complete())
}

impl Picture {
    /// The strips, joined, are the file.
    fn strip(self, strip: u32) -> Vec<u8> {
        let mut bytes = if strip == 0 { self.header() } else { Vec::new() };
        for row in strip * STRIP_ROWS..((strip + 1) * STRIP_ROWS).min(self.height) {
            bytes.extend((0..self.width).flat_map(|column| self.pixel(column, row)));
        }
        bytes
    }

    fn header(self) -> Vec<u8> {
        let file_bytes = HEADER_BYTES + 4 * self.width * self.height;
        // A negative height puts the top row first. Then one plane, and 32 bits a pixel.
        let fields = [
            file_bytes,
            0,
            HEADER_BYTES,
            40,
            self.width,
            self.height.wrapping_neg(),
            32 << 16 | 1,
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        b"BM".iter().copied().chain(fields.into_iter().flat_map(u32::to_le_bytes)).collect()
    }

    /// Blue, green, red and a spare byte.
    fn pixel(self, column: u32, row: u32) -> [u8; 4] {
        let scale = 3.2 / f64::from(self.width);
        let real = f64::from(column) * scale - 2.3;
        let imaginary = (f64::from(row) - f64::from(self.height) / 2.0) * scale;
        let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
        while x * x + y * y <= 4.0 {
            if steps == self.iterations {
                return [0, 0, 0, 255];
            }
            (x, y, steps) = (x * x - y * y + real, 2.0 * x * y + imaginary, steps + 1);
        }
        let glow = |rate: u32| (steps * rate).min(255) as u8;
        [glow(16), glow(8), glow(4), 255]
    }
}
