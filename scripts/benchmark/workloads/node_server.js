// The hash API and the TCP services as a Node app would write them.
// Arguments: http, h2, sha256 or echo; the port; and for h2 the directory of its keys.
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const net = require("node:net");

const [kind, port, keys] = process.argv.slice(2);

function hashStream(input, callback) {
    const hash = crypto.createHash("sha256");
    let bytes = 0;
    input.on("data", (chunk) => {
        hash.update(chunk);
        bytes += chunk.length;
    });
    input.on("end", () => callback({ bytes, sha256: hash.digest("hex") }));
}

function handleRequest(request, response) {
    hashStream(request, (result) => {
        response.setHeader("Content-Type", "application/json");
        response.end(JSON.stringify(result));
    });
}

function createTcpServer(serve) {
    return net.createServer({ allowHalfOpen: true, noDelay: true },
                            (socket) => serve(socket.on("error", () => {})));
}

const servers = {
    http: () => http.createServer(handleRequest),
    h2: () => http2.createSecureServer({ cert: fs.readFileSync(`${keys}/cert.pem`),
                                         key: fs.readFileSync(`${keys}/key.pem`),
                                         allowHTTP1: true }, handleRequest),
    sha256: () => createTcpServer((socket) => hashStream(socket, ({ sha256 }) => socket.end(`${sha256}\n`))),
    echo: () => createTcpServer((socket) => socket.pipe(socket)),
};
servers[kind]().listen(Number(port), "127.0.0.1");
