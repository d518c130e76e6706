package topiccopy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/recordbatch"
)

var errKilled = errors.New("killed")

// An exchange is a request on its way from a run to a broker. A fault gets it first, and
// holds it up for as long as it takes.
type exchange struct {
	key     kmsg.Key
	request []byte
	kill    func() // cuts the run off for good

	lost       bool          // the connection drops before the broker has the request
	answerLost bool          // it drops afterwards
	answered   func()        // unless nil, is called while the answer is on its way back
	throttle   time.Duration // is put into the answer to a Produce or a Metadata request
}

// hasBatch reports whether it is a Produce for the target, with at least a batch's header.
func (e *exchange) hasBatch() bool {
	return e.key == kmsg.Produce && !bytes.Contains(e.request, []byte("ktier-copy:")) && len(e.request) > recordbatch.HeaderSize
}

func killBefore(e *exchange) { e.lost = true; e.kill() }
func killAfter(e *exchange)  { e.answered = e.kill }

// on applies a fault to the nth request of a kind, counting from 1.
func on(key kmsg.Key, n int, fault func(*exchange)) func(*exchange) {
	return onNth(n, func(e *exchange) bool { return e.key == key }, fault)
}

func onBatch(n int, fault func(*exchange)) func(*exchange) {
	return onNth(n, (*exchange).hasBatch, fault)
}

func onNth(n int, matches func(*exchange) bool, fault func(*exchange)) func(*exchange) {
	var mu sync.Mutex
	return func(e *exchange) {
		if matches(e) {
			mu.Lock()
			n--
			due := n == 0
			mu.Unlock()
			if due {
				fault(e)
			}
		}
	}
}

// runWith runs a job whose every request passes through fault.
func (r *rig) runWith(job config, fault func(*exchange)) error {
	_, err := r.runAll([]config{job}, r.groups, fault)
	return err
}

func (r *rig) runAll(jobs []config, groups fakeGroups, fault func(*exchange)) (Result, error) {
	ctx, kill := context.WithCancelCause(r.t.Context())
	defer kill(nil)
	dial := func(dialing context.Context, network, address string) (net.Conn, error) {
		if ctx.Err() != nil {
			return nil, errKilled
		}
		broker, err := r.network.DialContext(dialing, network, address)
		if err != nil {
			return nil, err
		}
		client, link := net.Pipe()
		context.AfterFunc(ctx, func() { _ = link.Close() })
		go func() {
			defer broker.Close()
			defer link.Close()
			for r.relay(ctx, link, broker, func() { kill(errKilled) }, fault) {
			}
		}()
		return pipe{client}, nil
	}
	s := session{connection: append(slices.Clone(r.opts), kgo.Dialer(dial)), stallTimeout: jobs[0].StallTimeout, log: jobs[0].Log, origin: groups, jobs: jobs}
	result, err := s.run(ctx)
	return result, cmp.Or(context.Cause(ctx), err)
}

// A pipe fails as a socket does once it is closed.
type pipe struct{ net.Conn }

func (p pipe) Read(b []byte) (int, error)  { return asSocket(p.Conn.Read(b)) }
func (p pipe) Write(b []byte) (int, error) { return asSocket(p.Conn.Write(b)) }

func asSocket(n int, err error) (int, error) {
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "use", Net: "pipe", Err: net.ErrClosed}
	}
	return n, err
}

// relay carries one request and its answer, and reports whether the connection is still up.
func (r *rig) relay(ctx context.Context, client, broker net.Conn, kill func(), fault func(*exchange)) bool {
	request := readFrame(client)
	if request == nil || ctx.Err() != nil {
		return false
	}
	e := &exchange{key: kmsg.Key(binary.BigEndian.Uint16(request[4:])), request: request, kill: kill}
	if fault(e); e.lost {
		return false
	}
	if _, err := broker.Write(request); err != nil {
		return false
	}
	answer := readFrame(broker)
	if e.answered != nil {
		e.answered()
	}
	if answer == nil || e.answerLost || ctx.Err() != nil {
		return false
	}
	if e.key == kmsg.Produce && e.throttle > 0 { // only an empty list of tags follows this field
		binary.BigEndian.PutUint32(answer[len(answer)-5:], uint32(e.throttle.Milliseconds()))
	}
	if e.key == kmsg.Metadata { // it is the first field
		binary.BigEndian.PutUint32(answer[9:], uint32(e.throttle.Milliseconds()))
	}
	if e.key == kmsg.Fetch {
		answer = r.aliases.restore(answer)
	}
	_, err := client.Write(answer)
	return err == nil
}

func readFrame(conn net.Conn) []byte {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	if _, err := io.ReadFull(conn, frame[4:]); err != nil {
		return nil
	}
	return frame
}

// The positions of some fields of a batch.
const magicAt, crcAt, attributesAt, producerIDAt, sequenceAt = 16, 17, 21, 43, 53

// aliases make kfake forget producers, as a broker does once their records are old. Their
// batches get a new ID on the way in, and the true one again on the way out.
type aliases struct {
	mu      sync.Mutex
	current map[uint64]uint64 // by true ID
	all     [][2][]byte       // what kfake has, and what was sent
}

func (a *aliases) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.current = make(map[uint64]uint64)
}

func (a *aliases) rename(req kmsg.Request) (kmsg.Response, error, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	produce := req.(*kmsg.ProduceRequest)
	if a.current == nil || produce.TransactionID != nil {
		return nil, nil, false
	}
	for _, topic := range produce.Topics {
		for _, p := range topic.Partitions {
			id := binary.BigEndian.Uint64(p.Records[producerIDAt:])
			if a.current[id] == 0 {
				a.current[id] = rand.Uint64() >> 1
			}
			sent := bytes.Clone(p.Records[magicAt:sequenceAt])
			binary.BigEndian.PutUint64(p.Records[producerIDAt:], a.current[id])
			binary.BigEndian.PutUint32(p.Records[crcAt:], crc32.Checksum(p.Records[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
			a.all = append(a.all, [2][]byte{bytes.Clone(p.Records[magicAt:sequenceAt]), sent})
		}
	}
	return nil, nil, false
}

func (a *aliases) restore(answer []byte) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, headers := range a.all {
		if bytes.Contains(answer, headers[0]) {
			answer = bytes.ReplaceAll(answer, headers[0], headers[1])
		}
	}
	return answer
}
