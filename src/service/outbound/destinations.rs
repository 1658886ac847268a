//! Where the operator allows webhooks to go.

use std::str::FromStr;

use url::{Host, Url};

use crate::contract::text::is_loopback;

#[derive(Debug, Clone)]
pub enum Destination {
    /// Any port and path. Beyond loopback, over TLS only.
    Host(Host),
    /// This origin, at this path or under it.
    Under(Url),
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let parsed = match text.contains("://") {
            true => Url::parse(text)
                .ok()
                .filter(|url| is_plain(url) && url.query().is_none())
                .map(Self::Under),
            false => Host::parse(text).ok().map(Self::Host),
        };
        parsed.filter(|_| !text.contains('*')).ok_or("expected a host such as hooks.example.com, or a URL such as http://10.0.0.5:8080/hooks")
    }
}

fn is_plain(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
}

impl Destination {
    /// The URL in its normal form, if one of `allowed` covers it. The cause never quotes it.
    pub fn admit(allowed: &[Self], url: &str) -> Result<Url, &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        match url.ok_or("is no URL that begins with https:// or http://")? {
            url if !is_plain(&url) => Err(
                "holds a user or a password, which a webhook does not send: check its signature instead",
            ),
            url if url.as_str().len() > 2048 => Err("is over 2,048 bytes"),
            url if allowed.iter().any(|destination| destination.covers(&url)) => Ok(url),
            _ => Err("is no URL that the operator allows webhooks to go to (--webhook-allow)"),
        }
    }

    fn covers(&self, url: &Url) -> bool {
        match self {
            Self::Host(host) => {
                url.host().is_some_and(|own| own == *host)
                    && (url.scheme() == "https" || url.host_str().is_some_and(is_loopback))
            }
            Self::Under(base) => {
                let prefix = base.path().trim_end_matches('/');
                // A server that decodes these first could be led out from under the path.
                let may_climb = |rest: &str| {
                    ["%2f", "%5c", "..;"]
                        .iter()
                        .any(|mark| rest.to_ascii_lowercase().contains(mark))
                };
                let is_under = |rest: &str| {
                    rest.is_empty()
                        || (rest.starts_with('/') && (prefix.is_empty() || !may_climb(rest)))
                };
                url.origin() == base.origin()
                    && url.path().strip_prefix(prefix).is_some_and(is_under)
            }
        }
    }
}

#[cfg(test)]
#[test]
fn only_what_the_operator_names_is_allowed() {
    let allowed = ["hooks.example.com", "127.0.0.1", "http://10.0.0.5:8080/hooks"]
        .map(|text| text.parse().unwrap());
    for url in [
        "https://HOOKS.example.com:8443/a?b",
        "http://127.0.0.1:9/",
        "http://10.0.0.5:8080/hooks",
        "http://10.0.0.5:8080/hooks/a",
    ] {
        assert!(
            Destination::admit(&allowed, url).is_ok() && Destination::admit(&[], url).is_err(),
            "{url}"
        );
    }
    for url in [
        "http://hooks.example.com/",
        "https://hooks.example.com.example.org/",
        "https://hooks.example.com@example.org/",
        "https://a:b@hooks.example.com/",
        "ftp://127.0.0.1/",
        "http://127.0.0.2/",
        "http://10.0.0.5/hooks",
        "http://10.0.0.5:8080/hooksmith",
        "http://10.0.0.5:8080/hooks/../admin",
        "http://10.0.0.5:8080/hooks/%2e%2e/admin",
        "http://10.0.0.5:8080/hooks/..%2Fadmin",
    ] {
        assert!(Destination::admit(&allowed, url).is_err(), "{url}");
    }
}
