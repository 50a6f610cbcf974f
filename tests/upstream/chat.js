// Connects to app.js at the URL in its argument, and prints the results of a WebSocket session.
const crypto = require('crypto');
const { once } = require('events');
const WebSocket = require('ws');

async function chat() {
  const socket = new WebSocket(process.argv[2], { rejectUnauthorized: false });
  const [greeting] = await once(socket, 'message');
  let echoed = 0;
  for (const size of [0, 1, 125, 65536, 5 << 20]) {
    const message = crypto.randomBytes(size);
    socket.send(message);
    echoed += message.equals((await once(socket, 'message'))[0]);
  }
  socket.close(4001);
  const [code] = await once(socket, 'close');
  console.log(`${greeting} ${echoed} ${code}`);
}
chat();
