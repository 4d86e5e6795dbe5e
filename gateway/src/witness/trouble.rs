//! Why a witness gave no cosignature.

use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error("the witness cannot be reached: {0}")]
    Unreachable(String),
    #[error("the witness does not know this ledger (404): check its url, and give it ledger.pub")]
    UnknownLedger,
    #[error(
        "the witness does not accept the ledger's key (403): give it the present one, which after \
         a rotation is in the last `key_rotated` entry"
    )]
    UnknownKey,
    #[error("the witness answered {0}")]
    Status(StatusCode),
    #[error(
        "THE WITNESS IS AHEAD OF THE LEDGER: it says that it has cosigned {0} entries. The ledger \
         was cut or restored, or someone else signs with its key"
    )]
    Ahead(u64),
    #[error(
        "THE WITNESS HAS COSIGNED ANOTHER HISTORY: it refuses the proof that the ledger extends \
         its first {0} entries. The ledger was rewritten or restored, or someone else signs with \
         its key"
    )]
    OtherHistory(u64),
    #[error("the witness's answer is of no use: {0}")]
    BadAnswer(&'static str),
    #[error("{0}")]
    Local(String),
}

impl Trouble {
    pub const CONFLICT: &str = "conflict";
    pub const REASONS: [&str; 5] =
        ["unreachable", "refused", Self::CONFLICT, "bad_answer", "local"];

    pub fn reason(&self) -> &'static str {
        let [unreachable, refused, conflict, bad_answer, local] = Self::REASONS;
        match self {
            Self::Unreachable(_) => unreachable,
            Self::UnknownLedger | Self::UnknownKey | Self::Status(_) => refused,
            Self::Ahead(_) | Self::OtherHistory(_) => conflict,
            Self::BadAnswer(_) => bad_answer,
            Self::Local(_) => local,
        }
    }
}
