//! Jobs on an endpoint that speaks HTTPS.

use chunkmill_tests::wait_for;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd};

use super::store::Store;
use crate::target::{Target, on_both};

on_both!(only_a_certificate_that_the_bundle_vouches_for_is_accepted);

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params
}

fn only_a_certificate_that_the_bundle_vouches_for_is_accepted(target: &Target) {
    let (store, [key, issuers_key]) = (Store::start(), [(); 2].map(|()| KeyPair::generate().unwrap()));
    store.put("/b/in", "b\na\n");
    let (issuer, mut expired) = (authority("issuer"), authority("127.0.0.1"));
    expired.not_after = date_time_ymd(2001, 1, 1);
    let root = issuer.self_signed(&issuers_key).unwrap().pem();
    let server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let issued = server.signed_by(&key, &Issuer::new(issuer, issuers_key)).unwrap().pem();
    // These are as `openssl req -x509` makes them.
    let [own, misnamed, expired] =
        [authority("127.0.0.1"), authority("other.test"), expired].map(|it| it.self_signed(&key).unwrap().pem());
    store.write("key.pem", key.serialize_pem());
    for (served, trusted, is_accepted) in [
        (&issued, &root, true),
        (&own, &own, true),
        (&issued, &own, false),
        (&own, &root, false),
        (&misnamed, &misnamed, false),
        (&expired, &expired, false),
    ] {
        store.write("served.pem", served);
        let gateway =
            store.chunkmill("s3 --listen 127.0.0.1:0 --tls-cert served.pem --tls-key key.pem".split(' ')).spawn();
        let url = wait_for("the gateway's address", || {
            Some(gateway.printed().strip_prefix("Serving S3 at ")?.strip_suffix('\n')?.to_owned())
        });
        assert!(url.starts_with("https://"));
        let sort = store.command(target, "run sort --input s3://b/in --output s3://b/out");
        let sort = sort.env("AWS_ENDPOINT_URL", url).env("AWS_CA_BUNDLE", target.write("bundle.pem", trusted));
        if is_accepted {
            sort.succeeds();
            assert_eq!(store.text("/b/out"), "a\nb\n");
            store.remove("/b/out");
        } else {
            sort.fails("AWS_CA_BUNDLE");
        }
    }
}
