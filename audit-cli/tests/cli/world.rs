//! A folder to run the program in, with its own XDG state.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

pub const MEMORY: &str = "this computer's memory of the last verify";

pub struct World {
    dir: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_exeat-audit"));
        command.args(line.split_whitespace()).current_dir(self.dir.path()).env_clear();
        command.env("HOME", self.path("home")).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::from(&mut self.command(line))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn replace(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} lacks {from}");
        self.write(name, text.replacen(from, to, 1));
    }

    pub fn edit_lines(&self, name: &str, change: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.read(name).split_inclusive('\n').map(String::from).collect();
        change(&mut lines);
        self.write(name, lines.concat());
    }

    /// Removes a file's last batch, which must be one entry.
    pub fn cut(&self, name: &str) {
        self.edit_lines(name, |lines| lines.truncate(lines.len() - 2));
    }

    /// Sets the detail on this line, counted from 1, to `null`.
    pub fn erase(&self, name: &str, line: usize) {
        self.edit_lines(name, |lines| {
            let (entry, _) = lines[line - 1].split_once(r#","detail":"#).unwrap();
            lines[line - 1] = format!("{entry},\"detail\":null}}\n");
        });
    }

    pub fn prune(&self, name: &str, line: usize) {
        self.edit_lines(name, |lines| {
            let (entry, _) = lines[line - 1].split_once(r#","detail":"#).unwrap();
            let hash = exeat_ledger::Hash::of(entry.strip_prefix(r#"{"entry":"#).unwrap());
            lines[line - 1] = format!("{{\"pruned\":\"{hash}\"}}\n");
        });
    }

    pub fn copy_dir(&self, from: &str, to: &str) {
        fs::create_dir(self.path(to)).unwrap();
        for file in files(&self.path(from)) {
            fs::copy(&file, self.path(to).join(file.file_name().unwrap())).unwrap();
        }
    }

    pub fn remove_dir(&self, name: &str) {
        fs::remove_dir_all(self.path(name)).unwrap();
    }

    pub fn keep_checkpoint(&self, name: &str) {
        self.write(name, self.run("checkpoint").succeeds());
    }

    /// The one memory that there is.
    #[track_caller]
    pub fn memory_file(&self) -> String {
        let mut files = files(&self.path("state/exeat-audit"));
        files.retain(|file| file.extension().unwrap() == "json");
        assert_eq!(files.len(), 1);
        files[0].to_str().unwrap().into()
    }

    /// What `query` finds with these flags.
    #[track_caller]
    pub fn find(&self, flags: &str) -> Vec<u64> {
        let ran = self.run(&format!("query --format json {flags}"));
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.seqs()
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    /// Its stdout, given exit 0 and nothing on stderr.
    #[track_caller]
    pub fn succeeds(&self) -> &str {
        assert_eq!((self.code, self.stderr.as_str()), (0, ""), "{self:?}");
        &self.stdout
    }

    #[track_caller]
    pub fn fails(&self, code: i32, error: &str) {
        assert_eq!((self.code, self.stderr.as_str()), (code, format!("error: {error}\n").as_str()));
    }

    /// For `verify`: the exit status, the first line, and every problem.
    #[track_caller]
    pub fn judges(&self, code: i32, verdict: &str, problems: &[&str]) -> &Self {
        let said = (self.code, self.stdout.lines().next(), self.lines("Problem:"), &*self.stderr);
        assert_eq!(said, (code, Some(verdict), problems.to_vec(), ""));
        self
    }

    /// What follows this label, wherever it starts a line.
    pub fn lines(&self, label: &str) -> Vec<&str> {
        self.stdout
            .lines()
            .filter_map(|line| line.trim().strip_prefix(label))
            .map(str::trim)
            .collect()
    }

    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn seqs(&self) -> Vec<u64> {
        self.json().iter().map(|row| row["seq"].as_u64().unwrap()).collect()
    }
}

pub fn files(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}
