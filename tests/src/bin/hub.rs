//! Lets a shell script be an agent: `hub reply TEXT`, `hub finish [JSON]` or `hub tools`.
//!
//! It calls the hub's MCP server as the environment describes it, prints the answer, and fails if that is an error.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let call = |name, arguments| ("tools/call", json!({ "name": name, "arguments": arguments }));
    let (method, params) = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tools"] => ("tools/list", json!({})),
        ["reply", content] => call("reply", json!({ "content": content })),
        ["finish"] => call("finish_execution", json!({})),
        ["finish", output] => call("finish_execution", json!({ "output": output.parse::<Value>()? })),
        _ => return Err("usage: hub reply TEXT | hub finish [JSON] | hub tools".into()),
    };
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();

    let (url, token) = (env::var("PASEO_HUB_MCP_URL")?, env::var("PASEO_HUB_MCP_TOKEN")?);
    let (host, path) = url.trim_start_matches("http://").split_once('/').ok_or("the URL has no path")?;
    let mut stream = TcpStream::connect(host)?;
    // HTTP/1.0, so that the body comes whole and ends with the connection.
    let head = format!(
        "POST /{path} HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n",
        request.len()
    );
    stream.write_all((head + &request).as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;

    let body = response.split_once("\r\n\r\n").and_then(|(_, body)| body.parse::<Value>().ok()).unwrap_or_default();
    let result = &body["result"];
    if result.is_null() || result["isError"] == true {
        return Err(response.into());
    }
    Ok(writeln!(io::stdout(), "{result}")?)
}
