//! C2SP checkpoints: a tree's size and root, as a signed note.

use std::{fmt, str::FromStr};

use base64::prelude::*;

use crate::{
    AnchorError, SigningKey, VerifierKey,
    key::{is_origin, trim},
    tree::{Node, Tree, decode_node},
};

/// Far more than a log and its witnesses need; each one may cost a verification.
const MAX_SIGNATURES: usize = 100;

/// A checkpoint as it was read. Ask [`Checkpoint::is_signed_by`] before believing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    origin: String,
    size: u64,
    root: Node,
    signatures: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    pub(crate) fn new(origin: &str, size: u64, root: Node, signature: Vec<u8>) -> Self {
        Self { origin: origin.into(), size, root, signatures: vec![(origin.into(), signature)] }
    }

    pub(crate) fn sign(tree: &Tree, key: &SigningKey) -> (Self, Vec<u8>) {
        let (origin, root) = (key.verifier().origin(), tree.root());
        let signature = key.sign(&signed_text(origin, tree.size(), &root));
        (Self::new(origin, tree.size(), root, signature.clone()), signature)
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// How many entries it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> &[u8; 32] {
        &self.root
    }

    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        let text = signed_text(&self.origin, self.size, &self.root);
        let mut signatures = self.signatures.iter();
        self.origin == key.origin()
            && signatures.any(|(name, bytes)| *name == self.origin && key.verifies(&text, bytes))
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", signed_text(&self.origin, self.size, &self.root))?;
        for (name, signature) in &self.signatures {
            writeln!(f, "— {name} {}", BASE64_STANDARD.encode(signature))?;
        }
        Ok(())
    }
}

impl FromStr for Checkpoint {
    type Err = AnchorError;

    fn from_str(note: &str) -> Result<Self, AnchorError> {
        let wrong = AnchorError::Checkpoint;
        let mut lines = trim(note).lines().map(str::trim).filter(|line| !line.is_empty());
        let origin = lines.next().filter(|name| is_origin(name));
        let origin = origin.ok_or(wrong("its first line is not a ledger's name"))?;
        let size = lines.next().and_then(|line| line.parse().ok());
        let size = size.ok_or(wrong("its second line is not a number of entries"))?;
        let root = lines.next().and_then(decode_node);
        let root = root.ok_or(wrong("its third line is not a root hash"))?;
        let signatures: Option<Vec<_>> = lines.take(MAX_SIGNATURES).map(signature_line).collect();
        let signatures = signatures.filter(|signatures| !signatures.is_empty());
        let signatures = signatures.ok_or(wrong("it does not end in `— NAME SIGNATURE` lines"))?;
        Ok(Self { origin: origin.into(), size, root, signatures })
    }
}

fn signed_text(origin: &str, size: u64, root: &Node) -> String {
    format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root))
}

fn signature_line(line: &str) -> Option<(String, Vec<u8>)> {
    let (name, signature) = line.strip_prefix("— ")?.split_once(' ')?;
    let printable = !name.contains(char::is_control);
    Some((printable.then(|| name.into())?, BASE64_STANDARD.decode(signature).ok()?))
}
