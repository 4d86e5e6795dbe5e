//! `trusted_proxies`: whose word is taken for a client's address.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

use super::reader::{Field, Read};

pub struct TrustedProxies(pub(super) Vec<IpNet>);

impl TrustedProxies {
    /// Finds the client of a request that came from `remote`, with these lines of `X-Forwarded-For`.
    /// Returns `None` if that is `remote` itself.
    ///
    /// Each proxy appends the address that it saw. So the list is read from its end, and only up to
    /// the first address that is no trusted proxy's, since that one wrote whatever comes before.
    pub fn client<'a>(
        &self,
        remote: IpAddr,
        lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> Option<IpAddr> {
        // As bytes, so that what a client has put in a line cannot make the rest of it unreadable.
        let hops = lines.rev().flat_map(|line| line.rsplit(|&byte| byte == b','));
        let mut hops = hops.map(<[u8]>::trim_ascii).map_while(address);
        let mut client = None;
        while self.has(client.unwrap_or(remote))
            && let Some(hop) = hops.next()
        {
            client = Some(hop);
        }
        client
    }

    fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address.to_canonical()))
    }
}

pub(super) fn range(field: Field<'_>) -> Read<IpNet> {
    let text = field.text()?.trim();
    let range =
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            let help = "write it like \"10.0.0.7\", \"10.0.0.0/24\" or \"fd00::/64\"";
            field.problem("this is not an IP address or a range of them", help)
        })?;
    let as_v4 = |range: IpNet| match range.addr().to_canonical() {
        IpAddr::V4(address) => Ipv4Net::new(address, range.prefix_len().checked_sub(96)?).ok(),
        IpAddr::V6(_) => None,
    };
    match as_v4(range).map_or(range, IpNet::V4) {
        range if range.prefix_len() > 0 => Ok(range),
        _ => Err(field.problem(
            "this range holds every client, so any of them could choose its address in the ledger",
            "name only the addresses of your proxies",
        )),
    }
}

/// Some proxies add a port, or brackets.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?;
    let bare = text.trim_matches(['[', ']']).parse::<IpAddr>();
    Some(bare.or_else(|_| text.parse().map(|it: SocketAddr| it.ip())).ok()?.to_canonical())
}
