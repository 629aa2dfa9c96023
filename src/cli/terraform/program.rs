//! Runs `terraform` or `tofu`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};

use anyhow::{Context as _, Result, ensure};
use tokio::process::Command;

use super::args::Runner;
use super::files::Shown;
use crate::cli::interrupt::Signals;
use crate::cli::session::Context;

pub struct Program<'a> {
    path: PathBuf,
    runner: &'a Runner,
}

impl<'a> Program<'a> {
    pub fn find(context: &Context, runner: &'a Runner) -> Result<Self> {
        ensure!(runner.chdir.is_dir(), "{} is not a folder", runner.chdir.display());
        let on_path = |name: &Path| {
            let folders = std::env::split_paths(context.variables.get("PATH")?);
            let mut files =
                folders.map(|folder| folder.join(name).with_extension(std::env::consts::EXE_EXTENSION));
            files.find(|file| file.is_file())
        };
        let lock = std::fs::read_to_string(runner.chdir.join(".terraform.lock.hcl")).unwrap_or_default();
        let names =
            if lock.contains("\"tofu init\"") { ["tofu", "terraform"] } else { ["terraform", "tofu"] };
        let path = match &runner.program {
            Some(name) if name.components().count() == 1 => on_path(name).unwrap_or_else(|| name.clone()),
            Some(path) => std::path::absolute(path)?,
            None => (names.iter().find_map(|name| on_path(Path::new(name)))).context(
                "neither terraform nor tofu is on the PATH: install one, or name it with --program",
            )?,
        };
        Ok(Self { path, runner })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// The program gets a process group of its own, so that each Ctrl-C reaches it once, through undrift.
    /// A second one would make it exit without saving its state.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(words).current_dir(&self.runner.chdir).stdin(Stdio::null());
        #[cfg(unix)]
        command.process_group(0);
        command
    }

    fn cannot_start(&self) -> String {
        format!("{} cannot be run", self.path.display())
    }

    /// Returns what `show -json` prints of a saved plan, or else of the state.
    pub async fn show(&self, plan: Option<&Path>) -> Result<Shown> {
        let file = plan.map(|plan| format!(" {}", plan.display())).unwrap_or_default();
        let name = format!("the output of `{} show -json{file}`", self.name());
        let output = self.command(&["show", "-json", "-no-color"]).args(plan).output().await;
        let output = output.with_context(|| self.cannot_start())?;
        ensure!(output.status.success(), "`{} show -json{file}` failed: {}", self.name(), complaint(&output));
        Ok(Shown { name, bytes: output.stdout })
    }

    /// Saves a plan to `file`. Returns Terraform's complaint if it failed. Its other output may hold secrets.
    pub async fn plan(&self, file: &Path, more: &[String], signals: &mut Signals) -> Result<Option<String>> {
        let out = OsString::from_iter([OsStr::new("-out="), file.as_os_str()]);
        let mut command = self.command(&["plan", "-input=false", "-lock=false", "-no-color"]);
        command.args(&self.runner.options).args(more).arg(out).stdout(Stdio::null()).stderr(Stdio::piped());
        let output = self.run(command, signals).await?;
        ensure!(!signals.has_come(), "the command was interrupted, and nothing was written");
        Ok((!output.status.success()).then(|| complaint(&output)))
    }

    /// Applies a saved plan, with the program's own output.
    pub async fn apply(
        &self,
        plan: &Path,
        is_output_taken: bool,
        signals: &mut Signals,
    ) -> Result<ExitStatus> {
        let mut command = self.command(&["apply", "-input=false"]);
        command.args(&self.runner.options).arg(plan);
        if is_output_taken {
            command.stdout(std::io::stderr());
        }
        Ok(self.run(command, signals).await?.status)
    }

    async fn run(&self, mut command: Command, signals: &mut Signals) -> Result<Output> {
        let child = command.spawn().with_context(|| self.cannot_start())?;
        let id = child.id();
        let mut ending = std::pin::pin!(child.wait_with_output());
        loop {
            tokio::select! {
                output = &mut ending => return Ok(output?),
                () = signals.next() => interrupt(id).await,
            }
        }
    }
}

/// On Windows, the console has sent Ctrl-C to the program already.
async fn interrupt(process: Option<u32>) {
    if let Some(id) = process.filter(|_| cfg!(unix)) {
        // If this fails, the program has ended or runs to its end. Either is safe.
        let _ = Command::new("/bin/sh")
            .args(["-c", &format!("kill -s INT {id}")])
            .stderr(Stdio::null())
            .status()
            .await;
    }
}

/// Returns the titles of Terraform's errors. Their details quote the configuration, which may hold user data.
fn complaint(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    let mut titles = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("Error: ")).take(5));
    titles.dedup();
    let titles = if titles.is_empty() { output.status.to_string() } else { titles.join("; ") };
    format!("{titles}. Run it yourself to see more")
}
