//! A file for personal data: closed to others, and written whole or not at all.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use exeat_audit::{Failure, Result, files::real_path};
use tempfile::NamedTempFile;

pub struct OutFile {
    path: PathBuf,
    pub writer: BufWriter<NamedTempFile>,
}

impl OutFile {
    /// Fails if a file is there that does not begin with `start`, apart from its digits.
    pub fn create(path: &Path, start: &str) -> Result<Self> {
        let create = || {
            let real = real_path(path);
            let folder = real.parent().unwrap_or(&real);
            outside_ledgers(folder)?;
            if !may_replace(&real, start)? {
                let cause = "another kind of file is there; move it, or choose another name";
                return Err(io::Error::other(cause));
            }
            let mut builder = tempfile::Builder::new();
            let file = builder.prefix("exeat-").suffix(".part").tempfile_in(folder)?;
            Ok(Self { writer: BufWriter::with_capacity(64 << 10, file), path: real })
        };
        create().map_err(|error| cannot_write(path, &error))
    }

    /// The folder must be empty, or another tenant's files could be handed over with the new ones.
    pub fn create_folder(path: &Path) -> Result<()> {
        let created = outside_ledgers(&real_path(path))
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path))
            .and_then(|()| match fs::read_dir(path)?.next() {
                Some(_) => Err(io::Error::other("it is not empty; choose a new folder")),
                None => Ok(()),
            });
        created.map_err(|error| cannot_write(path, &error))
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        self.writer.write_all(text.as_bytes()).map_err(|error| cannot_write(&self.path, &error))
    }

    pub fn read_back(&mut self) -> Result<File> {
        let file = self.writer.flush().and_then(|()| self.writer.get_ref().reopen());
        file.map_err(|error| cannot_write(&self.path, &error))
    }

    pub fn keep(self) -> Result<()> {
        let keep = || {
            let file = self.writer.into_inner()?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            Ok(())
        };
        keep().map_err(|error| cannot_write(&self.path, &error))
    }
}

pub fn outside_ledgers(folder: &Path) -> io::Result<()> {
    if folder.ancestors().any(|folder| exeat_ledger::LedgerStore::local(folder).segments().is_ok())
    {
        return Err(io::Error::other("it is in a ledger's folder; choose another place"));
    }
    Ok(())
}

fn may_replace(path: &Path, start: &str) -> io::Result<bool> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        Ok(file) if !file.is_file() => return Ok(false),
        other => other?,
    };
    let mut head = Vec::new();
    File::open(path)?.take(200).read_to_end(&mut head)?;
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    Ok(head.is_empty() || shape(&String::from_utf8_lossy(&head)).starts_with(&shape(start)))
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::Unanswerable(format!("cannot write {}: {error}", path.display()))
}
