//! The story of the renderer: canceled halfway, and killed halfway.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use taskkeep::{
    Content, Json, Part, Task, TaskState,
    client::{Client, Outcome, Run},
    model::StreamResponse,
};

use super::{
    renderer::{Picture, STRIP_ROWS},
    stage::{Process, check, finish, heading, next_update, show},
};

const STRIPS: usize = 30;
/// Past a checkpoint and short of the next, so that the crash leaves strips to take back.
const HALFWAY: usize = 14;
/// A render must last long enough to be interrupted, on however fast a machine.
const SHORTEST_RENDER: Duration = Duration::from_millis(1500);

/// A picture, and its bytes when nothing interrupts the render.
pub(super) struct Original {
    picture: Picture,
    bytes: Vec<u8>,
}

/// Also returns the task that was killed, and resumed.
pub(super) async fn tell(server: &mut Process) -> Result<(Original, Task)> {
    let client = server.client("renderer").await?;

    heading("6. A render that nobody interrupts, to compare with");
    let (picture, whole) = unbroken_render(&client).await?;
    show(
        "agent",
        format!(
            "{STRIPS} strips, {} bytes, {} iterations a pixel",
            whole.len(),
            picture.iterations
        ),
    );

    heading("7. Canceled halfway, it keeps its strips");
    let run = halfway(&client, picture).await?;
    show("you", "cancel");
    client.cancel_task(run.task().map_or("", |task| &task.id)).await?;
    let canceled = finish(run, TaskState::Canceled).await?;
    let kept = image(&client.get_task(&canceled.task().id).await?);
    let partial = kept.len() >= whole.len() * HALFWAY / STRIPS && kept.len() < whole.len();
    check(
        partial && whole.starts_with(&kept),
        &format!("the first {} bytes of the image are kept", kept.len()),
    )?;

    heading("8. Killed halfway, it resumes from its checkpoint");
    let original = Original { picture, bytes: whole };
    let resumed = kill_halfway(server, &original).await?;
    show("agent", sketch(picture, &image(&resumed)));
    Ok((original, resumed))
}

pub(super) async fn kill_halfway(server: &mut Process, original: &Original) -> Result<Task> {
    let client = server.client("renderer").await?;
    let run = halfway(&client, original.picture).await?;
    server.crash_and_restart().await?;
    let streamed = finish(run, TaskState::Completed).await?;
    let stored = client.get_task(&streamed.task().id).await?;
    let same = [&stored, streamed.task()].map(|task| image(task) == original.bytes);
    check(
        same == [true; 2],
        "the stored image, and the streamed one, have the unbroken render's bytes",
    )?;
    Ok(stored)
}

async fn unbroken_render(client: &Client) -> Result<(Picture, Vec<u8>)> {
    let mut picture = Picture { width: 320, height: STRIPS as u32 * STRIP_ROWS, iterations: 2000 };
    loop {
        let started = Instant::now();
        let Outcome::Finished(end) = request(client, picture)?.await? else {
            bail!("the demo expected the render to end");
        };
        let speed = SHORTEST_RENDER.div_duration_f64(started.elapsed());
        if speed <= 1.0 || end.state() != TaskState::Completed {
            check(end.state() == TaskState::Completed, "it completed")?;
            return Ok((picture, image(end.task())));
        }
        picture.iterations = (f64::from(picture.iterations) * speed * 1.3) as u32;
    }
}

fn request(client: &Client, picture: Picture) -> Result<Run> {
    Ok(client.send(vec![Part::data(Json::new(&picture)?)]))
}

async fn halfway(client: &Client, picture: Picture) -> Result<Run> {
    let (mut run, mut strips) = (request(client, picture)?, 0);
    while strips < HALFWAY {
        match next_update(&mut run).await? {
            Some(StreamResponse::ArtifactUpdate(_)) => strips += 1,
            Some(_) => {}
            None => bail!("the demo expected {STRIPS} strips, and got {strips}"),
        }
    }
    show("agent", format!("{strips} of {STRIPS} strips"));
    Ok(run)
}

fn image(task: &Task) -> Vec<u8> {
    let parts = task.artifacts.iter().flat_map(|artifact| &artifact.parts);
    let strips = parts.filter_map(|part| match &part.content {
        Content::Raw(bytes) => Some(&bytes[..]),
        _ => None,
    });
    strips.collect::<Vec<_>>().concat()
}

/// The image, in characters.
fn sketch(picture: Picture, bmp: &[u8]) -> String {
    let row_bytes = 4 * picture.width as usize;
    let shade = |pixel: &[u8]| match pixel[0] {
        0 => '#',
        1..80 => ' ',
        80..160 => '.',
        _ => '+',
    };
    let rows = bmp.rchunks_exact(row_bytes).skip(8).step_by(16);
    rows.map(|row| {
        row.chunks(4).step_by(6).map(shade).collect::<String>().trim_end().to_owned() + "\n"
    })
    .collect()
}
