package gateway

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A client that takes nothing of a reply is disconnected after stalledAlone, or after
	// stalledContended if other replies are waiting for its memory. It loses nothing by that.
	stalledAlone     = 5 * time.Minute
	stalledContended = time.Second

	// writeBytes is the size of one write, and so the progress that a client must make.
	writeBytes = 256 << 10
)

// hasReplyTags reports whether the header of a reply ends in tags. That of ApiVersions never
// does, so that any client can read it.
func hasReplyTags(resp kmsg.Response) bool {
	return resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions
}

// replyHeader returns the start of a reply, with room for its size.
func (r *request) replyHeader(resp kmsg.Response) []byte {
	header := kbin.AppendInt32(make([]byte, sizeBytes), r.correlationID)
	if hasReplyTags(resp) {
		header = append(header, 0)
	}
	return header
}

// reply sends a response, whose memory is that of held.
func (s *session) reply(r *request, resp kmsg.Response, held *lease) error {
	if err := s.rewrite.apply(resp); err != nil {
		return err
	}
	var parts [][]byte
	if fetch, ok := resp.(*kmsg.FetchResponse); ok {
		parts = encodeFetch(r.replyHeader(resp), fetch)
	} else {
		parts = [][]byte{resp.AppendTo(r.replyHeader(resp))}
	}
	size := -sizeBytes
	for _, part := range parts {
		size += len(part)
	}
	binary.BigEndian.PutUint32(parts[0], uint32(size))
	return s.write(held != nil && held.charged > 0, parts...)
}

// encodeFetch returns a reply in parts, of which the long runs of batches are not copies.
// kmsg encodes a random word in the place of each, and the message is cut at those words.
func encodeFetch(header []byte, resp *kmsg.FetchResponse) (parts [][]byte) {
	word := []byte(rand.Text())
	var runs [][]byte
	for _, topic := range resp.Topics {
		each(topic.Partitions, func(p *kmsg.FetchResponseTopicPartition) {
			if len(p.RecordBatches) > freeBytes {
				runs, p.RecordBatches = append(runs, p.RecordBatches), word
			} else if p.RecordBatches == nil {
				p.RecordBatches = []byte{} // most clients fail on null
			}
		})
	}
	appendLength := func(to []byte, n int) []byte {
		if resp.IsFlexible() {
			return kbin.AppendUvarint(to, uint32(n)+1)
		}
		return kbin.AppendInt32(to, int32(n))
	}
	rest, marker := resp.AppendTo(header), append(appendLength(nil, len(word)), word...)
	for _, run := range runs {
		var before []byte
		before, rest, _ = bytes.Cut(rest, marker)
		parts = append(parts, appendLength(before, len(run)), run) // the length takes the marker's place
	}
	return append(parts, rest)
}

// Write sends the client bytes that hold none of the budget.
func (s *session) Write(p []byte) (int, error) { return len(p), s.write(false, p) }

func (s *session) write(holdsMemory bool, parts ...[]byte) error {
	defer s.g.writers.remove(s.client)
	for _, part := range parts {
		for piece := range slices.Chunk(part, writeBytes) {
			s.g.writers.add(s.client, write{time.Now(), holdsMemory})
			if _, err := s.client.Write(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// writers are the clients that are being written to. A deadline on each write would not do,
// since how long one may take depends on who else is waiting.
type writers struct {
	mu     sync.Mutex // guards writes
	writes map[*peer]write
}

type write struct {
	began       time.Time
	holdsMemory bool
}

func (ws *writers) add(client *peer, w write) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.writes[client] = w
}

func (ws *writers) remove(client *peer) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.writes, client)
}

// failStalled fails the writes to clients that have stopped reading.
func (ws *writers) failStalled(now time.Time, contended bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for client, w := range ws.writes {
		if stalled := now.Sub(w.began); stalled >= stalledAlone || stalled >= stalledContended && w.holdsMemory && contended {
			_ = client.SetWriteDeadline(w.began) // if this fails, so has the write
		}
	}
}
