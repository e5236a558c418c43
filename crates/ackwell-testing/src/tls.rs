//! A TLS-only server with its own root certificate.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

use crate::Server;
use crate::server::Kind;

const EXTENSIONS: &str = "\
[req]
distinguished_name = name
[name]
[root]
basicConstraints = critical, CA:TRUE
keyUsage = keyCertSign
[leaf]
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = DNS:localhost, IP:127.0.0.1
";

/// A temporary root certificate, and server and client certificates that it signed, for `localhost`
/// and `127.0.0.1`. Generating them needs the `openssl` command.
#[derive(Debug)]
pub struct Certificates {
    directory: TempDir,
}

impl Certificates {
    /// Generates a set with a new root.
    pub fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("ackwell-").tempdir()?;
        let path = directory.path();
        fs::write(path.join("config"), EXTENSIONS)?;
        for (serial, name) in ["root", "server", "client"].into_iter().enumerate() {
            let signer = match name {
                "root" => "-extensions root -signkey root.key",
                _ => "-extensions leaf -CA root.crt -CAkey root.key",
            };
            let curve = "-pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve";
            run_openssl(path, &format!("genpkey -algorithm EC {curve} -out {name}.key"))?;
            run_openssl(
                path,
                &format!("req -new -config config -key {name}.key -subj /CN={name} -out csr"),
            )?;
            let options = format!("-sha256 -days 7 -extfile config -set_serial {}", serial + 1);
            run_openssl(path, &format!("x509 -req -in csr {options} {signer} -out {name}.crt"))?;
        }
        Ok(Self { directory })
    }

    /// The PEM file of the root.
    pub fn root(&self) -> String {
        self.path("root.crt")
    }

    /// The PEM file of the client's certificate.
    pub fn client_certificate(&self) -> String {
        self.path("client.crt")
    }

    /// The PEM file of the client's key.
    pub fn client_key(&self) -> String {
        self.path("client.key")
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }
}

/// A server whose port accepts only TLS.
#[derive(Debug)]
pub struct TlsServer {
    server: Server,
    certificates: Certificates,
}

impl TlsServer {
    /// Starts a server that requires no client certificate.
    pub async fn start() -> io::Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts a server with extra arguments. `["--tls-auth-clients", "yes"]` makes it require a
    /// client certificate.
    pub async fn start_with(args: &[&str]) -> io::Result<Self> {
        let certificates = Certificates::new()?;
        let [root, certificate, key] =
            ["root.crt", "server.crt", "server.key"].map(|name| certificates.path(name));
        let tls = [
            ["--tls-ca-cert-file", &root],
            ["--tls-cert-file", &certificate],
            ["--tls-key-file", &key],
            ["--tls-auth-clients", "no"],
        ];
        let server = Server::launch(Kind::Tls, "", &[tls.as_flattened(), args].concat()).await?;
        Ok(Self { server, certificates })
    }

    /// Its address as `rediss://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("rediss://{}", self.server.address())
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The root that it is signed by, and a client certificate that it accepts.
    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// As [`Server::restart`].
    pub async fn restart(&mut self) -> io::Result<()> {
        self.server.restart().await
    }
}

fn run_openssl(directory: &Path, args: &str) -> io::Result<()> {
    let output = Command::new("openssl").args(args.split(' ')).current_dir(directory).output();
    let output = output.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot run openssl, which generates the certificates: {error}"),
        )
    })?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("openssl {args}: {}", String::from_utf8_lossy(&output.stderr))))
}
