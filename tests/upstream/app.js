// An ordinary Node app with WebSockets and an event stream. Its argument is the listen address.
const http = require('http');
const { WebSocketServer } = require('ws');

let aborted = 0;
const server = http.createServer((request, response) => {
  if (request.url === '/events') {
    response.writeHead(200, { 'Content-Type': 'text/event-stream' });
    response.write('data: first\n\n');
    response.on('close', () => aborted++);
  } else if (request.url === '/aborted') {
    response.end(String(aborted));
  } else if (request.url === '/private') {
    response.writeHead(401, { Connection: 'close' }).end('log in');
  } else if (request.url === '/slow') {
    setTimeout(() => response.end('at last'), 400);
  } else {
    response.setHeader('Set-Cookie', ['a=1', 'b=2']);
    request.pipe(response);
  }
});
new WebSocketServer({ server }).on('connection', (socket) => {
  socket.send('welcome');
  socket.on('message', (data, binary) => socket.send(data, { binary }));
});
server.listen(Number(process.argv[2]), '127.0.0.1');
