//! Other people's implementations of RFC 6962 and signed notes, as a second opinion.

use super::*;
use crate::tree::Tree;

pub struct Stored(pub Vec<tlog_tiles::Hash>);

impl tlog_tiles::HashReader for Stored {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<tlog_tiles::Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|&index| self.0[index as usize]).collect())
    }
}

#[test]
fn the_root_at_every_size_is_rfc_6962s() {
    let (mut ours, mut theirs) = (Tree::default(), Stored(Vec::new()));
    for n in 0..300 {
        let leaf = Hash::of(format!("entry {n}"));
        ours = Tree::resume(n, &ours.frontier()).unwrap();
        ours.push(&leaf);
        theirs.0.extend(tlog_tiles::stored_hashes(n, leaf.as_bytes(), &theirs).unwrap());
        assert_eq!(ours.root(), tlog_tiles::tree_hash(n + 1, &theirs).unwrap().0);
    }
}

#[test]
fn a_checkpoint_is_a_standard_signed_note() {
    let (forge, checkpoint) = Forge::small();
    let verifier = signed_note::StandardVerifier::new(&forge.key.to_string()).unwrap();
    let note = signed_note::Note::from_bytes(checkpoint.to_string().as_bytes()).unwrap();
    let (verified, _) =
        note.verify(&signed_note::VerifierList::new(vec![Box::new(verifier)])).unwrap();
    assert_eq!(verified.len(), 1);
    assert!(signed_note::StandardSigner::new(&forge.sealer.key.expose_secret()).is_ok());
}

#[test]
fn keys_and_checkpoints_survive_editors_and_mail() {
    let (forge, checkpoint) = Forge::small();
    let mangled =
        |text: String| format!("\u{feff}\r\n{}  ", text.trim_end().replace('\n', " \r\n"));
    assert_eq!(mangled(checkpoint.to_string()).parse::<Checkpoint>().unwrap(), checkpoint);
    assert_eq!(mangled(forge.key.to_string()).parse(), Ok(forge.key.clone()));

    let cosigned = format!("{checkpoint}— witness.example AAAAAAAA\n");
    assert!(cosigned.parse::<Checkpoint>().unwrap().is_signed_by(&forge.key));
    assert_eq!(forge.sealer.key.expose_secret().parse::<VerifierKey>(), Err(KeyError::Private));
    assert_eq!(format!("x{}", forge.key).parse::<VerifierKey>(), Err(KeyError::WrongId));
}
