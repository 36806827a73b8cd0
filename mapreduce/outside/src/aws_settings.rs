//! Finds the submitter's S3 endpoint and credentials where the `aws` command does: in variables, and then in a profile.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::outside::location::normalise_endpoint;
use chunkmill_mapreduce_protocol::outside::{Access, Credentials, OutsideOptions, S3Endpoint};

const MAX_CA_BUNDLE_BYTES: usize = 1 << 20;
/// The settings of a profile whose credentials take a program or a request to get.
const INDIRECT: [&str; 5] = ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];

/// The settings of one section. One that is nested under `s3` has the name `s3.NAME`.
type Section = HashMap<String, String>;

/// The access to S3 that this process's environment gives. No error quotes a secret.
pub fn from_environment() -> Result<Access, String> {
    resolve(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn resolve(variable: &dyn Fn(&str) -> Option<String>) -> Result<Access, String> {
    let any = |names: &[&str]| names.iter().find_map(|name| variable(name));
    let read = |name: &str, usual: &str| {
        let path = variable(name).map(PathBuf::from).or_else(|| Some(Path::new(&variable("HOME")?).join(usual)));
        path.map_or(Ok(String::new()), |path| match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            text => text.map_err(|error| format!("cannot read {}: {error}", path.display())),
        })
    };
    let (config, keys) =
        (read("AWS_CONFIG_FILE", ".aws/config")?, read("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")?);
    let chosen = any(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
    let name = chosen.as_deref().unwrap_or("default");
    let plain_default = section(&config, "default").filter(|_| name == "default");
    let sections = [plain_default, section(&config, &format!("profile {name}")), section(&keys, name)];
    if chosen.is_some() && sections.iter().all(Option::is_none) {
        return Err(format!("there is no AWS profile {name:?}; check AWS_PROFILE"));
    }
    let profile = Section::from_iter(sections.into_iter().flatten().flatten());
    let setting = |name: &str| profile.get(name).filter(|value| !value.is_empty()).cloned();

    let region = any(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or_else(|| setting("region")).unwrap_or("us-east-1".into());
    if !region.chars().all(|next| next.is_ascii_alphanumeric() || "-_".contains(next)) {
        return Err(format!("{region:?} is not the name of a region; check AWS_REGION"));
    }
    let of_service = || section(&config, &format!("services {}", setting("services")?))?.remove("s3.endpoint_url");
    let url = any(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])
        .or_else(|| of_service().or_else(|| setting("s3.endpoint_url")).or_else(|| setting("endpoint_url")))
        .unwrap_or_else(|| {
            format!("https://s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
        });
    let url = normalise_endpoint(&url).map_err(|why| format!("{why}; check AWS_ENDPOINT_URL and the profile"))?;
    let ca_bundle = variable("AWS_CA_BUNDLE").or_else(|| setting("ca_bundle")).filter(|_| url.starts_with("https:"));
    let ca_bundle = ca_bundle.map(|path| read_certificates(&path)).transpose()?;

    let is_anonymous =
        variable("AWS_NO_SIGN_REQUEST").is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "true" | "yes"));
    let credentials = match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        _ if is_anonymous => None,
        (Some(key_id), Some(secret_key)) => {
            Some(Credentials { key_id, secret_key, session_token: any(&["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"]) })
        }
        (None, None) => Some(of_profile(name, &setting)?),
        _ => return Err("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both".to_owned()),
    };
    let s3 = Some(S3Endpoint { url, region, ca_bundle, is_anonymous });
    Ok(Access { options: OutsideOptions { s3, ..OutsideOptions::default() }, credentials })
}

fn of_profile(name: &str, setting: &dyn Fn(&str) -> Option<String>) -> Result<Credentials, String> {
    let indirect = INDIRECT.into_iter().find(|name| setting(name).is_some());
    match (setting("aws_access_key_id").zip(setting("aws_secret_access_key")), indirect) {
        (Some((key_id, secret_key)), _) if indirect != Some("role_arn") => {
            Ok(Credentials { key_id, secret_key, session_token: setting("aws_session_token") })
        }
        (_, Some(indirect)) => Err(format!(
            "the AWS profile {name:?} gets its credentials by {indirect}, which is not supported; first run: \
             eval \"$(aws configure export-credentials --format env)\""
        )),
        _ => {
            Err("there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or \
                  for a public bucket AWS_NO_SIGN_REQUEST=true"
                .to_owned())
        }
    }
}

/// Only the certificates of a PEM file, which may hold a private key too.
fn read_certificates(path: &str) -> Result<String, String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read the CA bundle {path}: {error}"))?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let certificates = String::from_iter(bodies.flat_map(|body| [BEGIN, body, END, "\n"]));
    if !(1..=MAX_CA_BUNDLE_BYTES).contains(&certificates.len()) {
        return Err(format!("the CA bundle {path} must hold certificates as PEM, and at most 1 MiB of them"));
    }
    Ok(certificates)
}

fn section(file: &str, wanted: &str) -> Option<Section> {
    let (mut found, mut is_inside, mut parent) = (None::<Section>, false, None::<(usize, String)>);
    for line in file.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if let Some((header, _)) = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (is_inside, parent) =
                (Vec::from_iter(header.replace('"', "").split_whitespace()).join(" ") == wanted, None);
            found = found.or(is_inside.then(Section::new));
        } else if let Some(((name, value), settings)) = line.split_once('=').filter(|_| is_inside).zip(found.as_mut()) {
            let (indent, name) = (line.len() - line.trim_start().len(), name.trim().to_ascii_lowercase());
            if let Some((_, parent)) = parent.as_ref().filter(|(outer, _)| indent > *outer) {
                settings.insert(format!("{parent}.{name}"), value.trim().to_owned());
            } else {
                parent = value.trim().is_empty().then(|| (indent, name.clone()));
                settings.insert(name, value.trim().to_owned());
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "[default]\nregion = eu-west-1\n# endpoint_url = x\n\
        [profile lab]\nservices = own\ns3 =\n  region = nested\nregion=lab\n\
        [services own]\ns3 =\n  endpoint_url = http://127.0.0.1:9/\n[profile sso]\nsso_session = a\n";
    const KEYS: &str = "[default]\naws_access_key_id = D\naws_secret_access_key = d=\n\
        [lab]\naws_access_key_id=L\naws_secret_access_key=l\naws_session_token=t\n";

    fn found(variables: &str) -> String {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        std::fs::write(home.path().join(".aws/credentials"), KEYS).unwrap();
        let all = format!("{variables} HOME={}", home.path().display());
        let variable =
            |name: &str| all.split(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
        resolve(&variable).map_or_else(
            |error| error,
            |Access { options, credentials }| {
                let (s3, keys) = (options.s3.unwrap(), credentials.map(|it| (it.secret_key, it.session_token)));
                format!("{} {} {keys:?}", s3.url, s3.region)
            },
        )
    }

    #[test]
    fn variables_come_before_the_profile() {
        assert_eq!(found(""), r#"https://s3.eu-west-1.amazonaws.com eu-west-1 Some(("d=", None))"#);
        assert_eq!(found("AWS_PROFILE=lab"), r#"http://127.0.0.1:9 lab Some(("l", Some("t")))"#);
        let own =
            "AWS_PROFILE=lab AWS_ACCESS_KEY_ID=K AWS_SECRET_ACCESS_KEY=k AWS_ENDPOINT_URL=http://a.test AWS_REGION=r";
        assert_eq!(found(own), r#"http://a.test r Some(("k", None))"#);
        assert!(found("AWS_NO_SIGN_REQUEST=true").ends_with("None"));
    }

    #[test]
    fn what_is_missing_is_named() {
        assert!(found("AWS_PROFILE=other").contains("no AWS profile"));
        assert!(found("AWS_PROFILE=sso").contains("export-credentials"));
        assert!(found("AWS_ACCESS_KEY_ID=K").contains("set both"));
        assert!(found("HOME=/nonexistent").contains("no credentials"));
    }
}
