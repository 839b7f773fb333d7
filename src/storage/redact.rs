//! Keeps credentials out of plans, errors and history.

/// The text with the user, password and query of every URL in it left out.
pub(crate) fn redact(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find("://") {
        let (before, after) = rest.split_at(at + 3);
        let end = after.find(|c: char| c.is_whitespace() || "'\"".contains(c));
        let (url, tail) = after.split_at(end.unwrap_or(after.len()));
        let is_web = before.ends_with("http://") || before.ends_with("https://");
        // In `abfs://container@account...` the part before the `@` is no secret.
        let names_container = before.ends_with("abfs://") || before.ends_with("abfss://");
        let url = if names_container { url } else { without_user(url, is_web) };
        // In a bucket's path, `?` is a wildcard unless parameters follow.
        let url = match url.split_once('?') {
            Some((address, query)) if is_web || query.contains('=') => address,
            _ => url,
        };
        safe.extend([before, url]);
        rest = tail;
    }
    safe + rest
}

/// Takes what follows a URL's scheme. A password may hold a slash, as a secret of AWS often does, and then the
/// colon before it is no port's.
fn without_user(url: &str, is_web: bool) -> &str {
    let authority = url.split('/').next().unwrap_or_default();
    let is_port = |port: &str| {
        is_web && port.split('?').next().is_some_and(|port| port.parse::<u16>().is_ok())
            || port.ends_with(']')
    };
    let has_open_password = authority.rsplit_once(':').is_some_and(|(_, rest)| !is_port(rest));
    let at = authority.rfind('@').or_else(|| url.find('@').filter(|_| has_open_password));
    at.map_or(url, |at| &url[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn leaves_out_secrets_and_nothing_else() {
        for (text, expected) in [
            ("GET https://me:p@ss@host/a?sig=1 failed", "GET https://host/a failed"),
            ("['http://h/a?t', 's3://k:s@b/c']", "['http://h/a', 's3://b/c']"),
            ("s3://bucket/corr.dat.?", "s3://bucket/corr.dat.?"),
            (
                "abfs://box@account.dfs.core.windows.net/a@b",
                "abfs://box@account.dfs.core.windows.net/a@b",
            ),
            ("'s3://key:12/x+y@box/a'", "'s3://box/a'"),
            ("http://host:8080/a@b", "http://host:8080/a@b"),
            ("no url? a@b", "no url? a@b"),
        ] {
            assert_eq!(redact(text), expected);
        }
    }
}
