//! `isospin tree`: the live supervision trees of this host.

mod drawing;

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use drawing::{Drawing, Line, Tone};

use super::client::{Daemons, Reply};
use crate::msgs::control::{Overview, Request};

const REFRESH: Duration = Duration::from_millis(500);

/// Show the supervision tree: states, restarts and their causes
#[derive(Debug, clap::Args)]
pub(crate) struct Tree {
    /// Show only this subtree, such as ovs/switch
    #[arg(default_value = "/")]
    path: String,
    /// Keep showing it as it changes, until interrupted
    #[arg(long, short)]
    watch: bool,
    /// List every member of large groups, not only those in trouble
    #[arg(long, short)]
    all: bool,
    /// Print one line of JSON for each daemon; with --watch, again at each change
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Tree {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if self.watch {
            return self.watch();
        }
        let mut code = ExitCode::SUCCESS;
        for reply in self.fetch()? {
            match reply.outcome {
                Ok(overview) if self.json => writeln!(io::stdout(), "{}", serde_json::to_string(&overview)?)?,
                Ok(overview) => print(&self.drawing(usize::MAX).daemon(&overview), usize::MAX, "\n")?,
                Err(refusal) => {
                    eprintln!("isospin: {refusal}");
                    code = ExitCode::FAILURE;
                }
            }
        }
        Ok(code)
    }

    fn fetch(&self) -> Result<Vec<Reply<Overview>>> {
        self.daemons.send_to_owners(&Request::Tree { path: self.path.clone() })
    }

    fn drawing(&self, height: usize) -> Drawing {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        Drawing { now, unfolded: self.all, height }
    }

    /// Outlasts the daemons, so that their restart can be watched too.
    fn watch(&self) -> Result<ExitCode> {
        let mut shown = Vec::new();
        loop {
            let seen: Vec<Result<Overview, String>> = match self.fetch() {
                Ok(replies) => replies.into_iter().map(|reply| reply.outcome.map_err(|why| why.to_string())).collect(),
                Err(error) => vec![Err(format!("{error:#}"))],
            };
            let screen = terminal_size::terminal_size_of(io::stdout()).filter(|_| !self.json);
            if let Some((width, height)) = screen {
                // Drawn over the last frame, without clearing first, so that it does not flicker.
                write!(io::stdout(), "\x1b[H")?;
                print(&self.frame(&seen, usize::from(height.0).saturating_sub(1)), width.0.into(), "\x1b[K\n")?;
                write!(io::stdout(), "\x1b[J")?;
                io::stdout().flush()?;
            } else if seen != shown && self.json {
                for daemon in &seen {
                    match daemon {
                        Ok(overview) => writeln!(io::stdout(), "{}", serde_json::to_string(overview)?)?,
                        Err(why) => eprintln!("isospin: {why}"),
                    }
                }
            } else if seen != shown {
                print(&self.frame(&seen, usize::MAX), usize::MAX, "\n")?;
            }
            shown = seen;
            thread::sleep(REFRESH);
        }
    }

    fn frame(&self, daemons: &[Result<Overview, String>], height: usize) -> Vec<Line> {
        let drawing = self.drawing(height / daemons.len().max(1));
        let lines = daemons.iter().flat_map(|daemon| match daemon {
            Ok(overview) => drawing.daemon(overview),
            Err(why) => vec![vec![(Tone::Bad, why.clone())]],
        });
        lines.take(height).collect()
    }
}

fn print(lines: &[Line], width: usize, line_end: &str) -> io::Result<()> {
    let coloured = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none();
    let text: String = lines.iter().map(|line| drawing::paint(line, width, coloured) + line_end).collect();
    io::stdout().write_all(text.as_bytes())
}
