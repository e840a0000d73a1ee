//! TLS, proxies and the model hub.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::mock::*;
use crate::tool::*;

const SHORT: &str = "--requests 4 --concurrency 2 --output-tokens 3";

/// A simulator on HTTPS, with its self-signed certificate in `cert.pem`.
fn secure_simulator(tool: &Tool, name: &str, is_ca: IsCa) -> Simulator {
    let (key, mut params) =
        (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
    params.is_ca = is_ca;
    fs::write(tool.path("cert.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(tool.path("key.pem"), key.serialize_pem()).unwrap();
    tool.simulator("--tls-cert cert.pem --tls-key key.pem")
}

#[test]
fn https_needs_a_trusted_certificate_for_the_right_name() {
    let as_openssl_makes_it = IsCa::Ca(BasicConstraints::Unconstrained);
    for (name, is_ca, flags, error) in [
        ("127.0.0.1", IsCa::NoCa, "--ca-cert cert.pem", json!(null)),
        ("127.0.0.1", as_openssl_makes_it, "--ca-cert cert.pem", json!(null)),
        ("other.test", as_openssl_makes_it, "--ca-cert cert.pem", json!("tls")),
        ("127.0.0.1", IsCa::NoCa, "", json!("tls")),
        ("other.test", IsCa::NoCa, "--insecure", json!(null)),
    ] {
        let tool = Tool::new();
        let got =
            tool.run(&secure_simulator(&tool, name, is_ca).url, &format!("{SHORT} {flags}")).json();
        assert_eq!(
            (&got["errors"][0]["kind"], got["requests"]["ok"] == 4),
            (&error, error.is_null()),
            "{name} {flags}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_systems_roots_are_trusted() {
    let tool = Tool::new();
    let sim = secure_simulator(&tool, "127.0.0.1", IsCa::NoCa);
    let ran = tool
        .command(&format!("run {} {SHORT}", sim.url))
        .env("SSL_CERT_FILE", "cert.pem")
        .output()
        .unwrap();
    assert!(ran.status.success());
}

#[test]
fn plain_requests_go_to_the_proxy_and_the_report_names_it() {
    let (tool, proxy) = (Tool::new(), Mock::new(fine));
    let mut command = tool.command(&format!("run http://llm.invalid {SHORT} --format json"));
    command.env("HTTP_PROXY", proxy.url.replace("//", "//me:pass@"));
    let through = &Ran::from(command.output().unwrap()).json()["run"]["server"];
    assert_eq!(through["proxy"], format!("{} (from HTTP_PROXY)", proxy.url));
    assert!(through["round_trip_ns"].is_null());
    let head = proxy.seen().remove(0).head;
    assert!(
        head.starts_with("POST http://llm.invalid/v1/")
            && head.contains("Proxy-Authorization: Basic bWU6cGFzcw==")
    );
}

/// A proxy that opens tunnels to llm.invalid alone, which it finds at `target`.
fn tunnel_to(target: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            assert!(
                read_head(&mut BufReader::new(&client))
                    .unwrap()
                    .starts_with("CONNECT llm.invalid:443 ")
            );
            let server = TcpStream::connect(&target).unwrap();
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                to.set_nodelay(true).unwrap();
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    address
}

#[test]
fn https_goes_through_a_tunnel() {
    let tool = Tool::new();
    let sim = secure_simulator(&tool, "llm.invalid", IsCa::NoCa);
    let mut command =
        tool.command(&format!("run https://llm.invalid {SHORT} --ca-cert cert.pem --format json"));
    let got = Ran::from(
        command.env("https_proxy", tunnel_to(sim.url.replace("https://", ""))).output().unwrap(),
    )
    .json();
    assert!(got["requests"]["ok"] == 4 && got["run"]["server"]["proxy"].is_string(), "{got}");
}
