//! Plays a remote repository for git in a fetch sandbox. Only the requests that read that one
//! repository are passed on, and the user's logins and ssh keys stay outside.

use std::io::{self, Write as _};
use std::process::{Command, Stdio};

use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use url::Url;

use super::address::Location;
use crate::package::fetch::{self, Access, Client, Fetcher, MIRROR, Response, variable};
use detonate_evidence::error::{Context, Error, Result};

const SETTINGS: &str = "your git settings, credential helper or ~/.netrc";
const REFS: &str = "info/refs?service=git-upload-pack";
/// The headers of git's that a server needs.
const HEADERS: [&str; 4] = ["accept", "content-type", "content-encoding", "git-protocol"];
const MAX_REQUEST_BYTES: usize = 16 << 20;
const DAEMON_PORT: u16 = 9418;

pub(super) struct Remote {
    client: Client,
    way: Way,
}

enum Way {
    /// The address that the repository's paths follow.
    Http(Url),
    Daemon(Url),
    /// ssh's arguments.
    Ssh(Vec<String>),
}

/// What the user's own git prints, if it succeeds. In `/`, no repository's settings apply.
fn ask_git(arguments: &[&str], input: &str) -> Option<String> {
    let mut git = Command::new("git");
    git.args(arguments).current_dir("/").env("GIT_TERMINAL_PROMPT", "0");
    let mut git =
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    _ = git.stdin.take()?.write_all(input.as_bytes());
    let output = git.wait_with_output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

impl Remote {
    /// The repository at `location`, or at what the user's `insteadOf` makes of that.
    pub fn open(fetcher: &Fetcher, location: &Location) -> Result<Self> {
        let shown = location.to_string();
        let replaced =
            ask_git(&["ls-remote", "--get-url", "--", &shown], "").filter(|it| *it != shown);
        let replaced = replaced
            .as_deref()
            .and_then(Location::parse)
            .filter(|it| !matches!(it, Location::Local(_)));
        let upload = |path: &str| format!("git-upload-pack '{}'", path.replace('\'', r"'\''"));
        let way = match replaced.unwrap_or(location.clone()) {
            Location::Url(url) if url.scheme() == "git" => Way::Daemon(url),
            Location::Url(url) if url.scheme() == "ssh" => {
                let port =
                    url.port().into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]);
                let host = url[url::Position::BeforeUsername..url::Position::AfterHost]
                    .replace(['[', ']'], "");
                let path = percent_decode_str(url.path()).decode_utf8_lossy().replace("/~", "~");
                Way::Ssh(port.chain([host, upload(&path)]).collect())
            }
            Location::Url(url) => return fetcher.block_on(Self::open_http(url)),
            Location::Scp { host, path } => Way::Ssh(vec![host, upload(&path)]),
            Location::Local(_) => return Err(Error::new("a folder is not a remote repository")),
        };
        Ok(Self { client: Client::new(Access::new(SETTINGS)), way })
    }

    /// Finds the login, and where the repository has moved to.
    async fn open_http(mut url: Url) -> Result<Self> {
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let mut access = Access::new(SETTINGS);
        let (user, has_password) = (url.username().to_owned(), url.password().is_some());
        access.adopt(&mut url);
        access.read_netrc();
        access.authority_files.extend(variable("GIT_SSL_CAINFO").map(Into::into));
        let settings =
            ask_git(&["config", "--get-urlmatch", "http", url.as_str()], "").unwrap_or_default();
        for (key, value) in settings.lines().filter_map(|line| line.split_once(' ')) {
            match (key, value.split_once(':')) {
                ("http.proxy", _) if !value.is_empty() => access.proxy = Some(value.to_owned()),
                ("http.sslcainfo" | "http.sslcapath", _) => {
                    access.authority_files.push(value.into())
                }
                ("http.sslcert" | "http.sslkey", _) => access.identity_files.push(value.into()),
                ("http.sslverify", _) if value == "false" => access.unverified.push("*".to_owned()),
                ("http.extraheader", Some((name, login)))
                    if name.eq_ignore_ascii_case("authorization") =>
                {
                    access.log_in_at(&url, login.trim().to_owned());
                }
                _ => {}
            }
        }
        let (mut client, refs) =
            (Client::new(access), url.join(REFS).context("cannot use the URL")?);
        let mut answer = client.send(client.request(Method::GET, &refs)?).await?;
        if answer.status() == StatusCode::UNAUTHORIZED && !has_password {
            let user = if user.is_empty() { user } else { format!("username={user}\n") };
            let known = ask_git(&["credential", "fill"], &format!("url={url}\n{user}\n"))
                .unwrap_or_default();
            let field = |name: &str| known.lines().find_map(|line| line.strip_prefix(name));
            if let Some((user, password)) = field("username=").zip(field("password=")) {
                client.access.add_login(
                    format!("//{}", &url[url::Position::BeforeHost..]),
                    Access::basic(user, password),
                );
                answer = client.send(client.request(Method::GET, &refs)?).await?;
            }
        }
        let answer = client.accept(answer)?.ok_or_else(|| {
            Error::new(format!("there is no repository at {url}")).remedy(format!(
                "check the address, and for a private one your login in {SETTINGS}"
            ))
        })?;
        let moved =
            answer.url().join("..").ok().filter(|_| answer.url().path().ends_with("/info/refs"));
        Ok(Self { client, way: Way::Http(moved.unwrap_or(url)) })
    }

    /// Its address in the sandbox.
    pub fn guest_url(&self) -> String {
        format!(
            "{}://{MIRROR}/repository",
            if matches!(self.way, Way::Http(_)) { "http" } else { "git" }
        )
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.client.take_failure()
    }

    pub async fn serve(&self, stream: TcpStream) {
        let relayed = match &self.way {
            Way::Http(base) => {
                return fetch::serve_http(stream, &self.client, async |it| {
                    self.answer(base, it).await
                })
                .await;
            }
            Way::Daemon(url) => relay_to_daemon(stream, url).await,
            Way::Ssh(arguments) => relay_to_ssh(stream, arguments).await,
        };
        if let Err(cause) = relayed {
            let error = Error::new(format!("cannot reach the repository: {cause}"));
            self.client.keep_failure(error.remedy("check that `git ls-remote` can reach it"));
        }
    }

    async fn answer(&self, base: &Url, request: Request<Incoming>) -> Result<Response> {
        let (head, body) = request.into_parts();
        let target =
            head.uri.path_and_query().and_then(|it| it.as_str().strip_prefix("/repository/"));
        // The last is for a server that only has files to offer.
        let is_read = |target: &&str| {
            [REFS, "git-upload-pack", "HEAD"].contains(target)
                || target.starts_with("objects/")
                    && !target.contains("..")
                    && !target.contains(['%', '?'])
        };
        let Some(url) = target.filter(is_read).and_then(|target| base.join(target).ok()) else {
            return Ok(fetch::status(StatusCode::NOT_FOUND));
        };
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let body = body.map_err(io::Error::other).context("cannot read git's request")?.to_bytes();
        let method =
            if url.path().ends_with("/git-upload-pack") { Method::POST } else { Method::GET };
        let headers = head.headers.iter().filter(|(name, _)| HEADERS.contains(&name.as_str()));
        // Some forges tell git from a browser by this.
        let request = self.client.request(method, &url)?.header("user-agent", "git/detonate");
        let request = headers.fold(request, |it, (name, value)| it.header(name, value));
        let request = if body.is_empty() { request } else { request.body(body) };
        let answer = self.client.accept(self.client.send(request).await?)?;
        Ok(answer.map_or_else(|| fetch::status(StatusCode::NOT_FOUND), fetch::relay))
    }
}

/// Reads the line in which git names a service and a path. We choose those ourselves.
async fn skip_request(stream: &mut TcpStream) -> io::Result<()> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).await?;
    let length =
        u16::from_str_radix(&String::from_utf8_lossy(&length), 16).map_err(io::Error::other)?;
    stream.read_exact(&mut vec![0; usize::from(length).saturating_sub(4)]).await.map(drop)
}

async fn relay_to_daemon(mut stream: TcpStream, url: &Url) -> io::Result<()> {
    skip_request(&mut stream).await?;
    let host = url.host_str().unwrap_or_default();
    let mut daemon =
        TcpStream::connect(format!("{host}:{}", url.port().unwrap_or(DAEMON_PORT))).await?;
    let request = format!("git-upload-pack {}\0host={host}\0", url.path());
    daemon.write_all(format!("{:04x}{request}", request.len() + 4).as_bytes()).await?;
    _ = tokio::io::copy_bidirectional(&mut stream, &mut daemon).await;
    Ok(())
}

async fn relay_to_ssh(mut stream: TcpStream, arguments: &[String]) -> io::Result<()> {
    skip_request(&mut stream).await?;
    let ssh = variable("GIT_SSH_COMMAND").or_else(|| ask_git(&["config", "core.sshCommand"], ""));
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", &format!("exec {} \"$@\"", ssh.as_deref().unwrap_or("ssh")), "ssh"])
        .args(arguments);
    let socket = std::os::fd::OwnedFd::from(stream);
    command
        .current_dir("/")
        .stdin(socket.try_clone()?)
        .stdout(socket)
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    // git sees the end only once `command` has let go of the socket, and so after any failure is kept.
    let output = command.spawn()?.wait_with_output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match stderr.lines().next_back().filter(|_| !output.status.success()) {
        Some(line) => Err(io::Error::other(line)),
        None => Ok(()),
    }
}
