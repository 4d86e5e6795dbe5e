//! The sessions of browsers that have signed in. One lives in its sealed cookie, so the store holds
//! only those that were ended early, until they would have expired.

use exeat_base::Result;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Accounts, store::Shelf};

const SESSION: &str = "session";

impl Accounts {
    /// Makes the cookie of a browser that has signed in. Any gateway of a fleet can open it.
    pub async fn seal_session(&self, session: &impl Serialize) -> Result<String> {
        self.vault().await?.seal_cookie(SESSION, session)
    }

    pub async fn open_session<T: DeserializeOwned>(&self, cookie: &str) -> Result<Option<T>> {
        Ok(self.vault().await?.open_cookie(SESSION, cookie))
    }

    pub async fn has_session_ended(&self, id: &str) -> Result<bool> {
        Ok(self.store.get(Shelf::EndedSessions, id).await?.is_some())
    }

    pub async fn end_session(&self, id: &str, expires: Timestamp) -> Result<()> {
        let (shelf, now) = (Shelf::EndedSessions, Timestamp::now());
        self.store.put(shelf, id, Some(&serde_json::to_vec(&expires)?)).await?;
        for (id, expires) in self.store.all(shelf).await? {
            if serde_json::from_slice::<Timestamp>(&expires).is_ok_and(|it| it < now) {
                self.store.swap(shelf, &id, Some(&expires), None).await?;
            }
        }
        Ok(())
    }
}
