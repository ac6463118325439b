package cache

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
)

// firstBuffer is the room that a body of unknown length starts with.
const firstBuffer = 4 << 10

// record hands resp on, reads its body into e, and stores e if that ends well.
func (x *fetch) record(resp *http.Response, e *entry) {
	if !call.Streams(resp) {
		x.store(e)
		x.deliver(result{resp: resp})
		return
	}
	x.patience.Stop()
	x.patience = time.AfterFunc(bodyPatience, func() { x.release(outcome{alone: true}) })
	if !x.policy.shareable(e) {
		x.release(outcome{alone: true})
	}

	x.body = newRecording(resp, x.flight)
	x.deliver(result{resp: x.body.shown})
	data, end := x.copyBody(resp, x.policy.MaxEntryBytes-e.length(), finite(resp, e))
	if end == io.EOF {
		e.trailer = storedFields(resp.Trailer)
		e.body = data
	}
	switch {
	case end == nil && x.policy.MaxEntryBytes-e.length() >= int64(len(data)):
		x.decline(resp, skipBusy)
	case end == nil, e.length() > x.policy.MaxEntryBytes:
		x.decline(resp, skipTooLarge)
	case end != io.EOF, resp.ContentLength > 0 && resp.ContentLength != int64(len(data)),
		x.flight.Err() != nil: // a server that sees us leave may end the body politely
		x.decline(resp, skipIncomplete)
	default:
		e.body = bytes.Clone(data) // with no room to spare, and the capacity that it really has
		x.store(e)
	}
	x.body.finish(data, end)
}

// finite reports whether resp shows that its body will end: it has a length, if
// only one that net/http hid when it decoded the body, or it names a version.
func finite(resp *http.Response, e *entry) bool {
	hiddenLength := resp.Uncompressed && resp.ProtoMajor == 1 && len(resp.TransferEncoding) == 0 && !resp.Close
	return resp.ContentLength > 0 || hiddenLength || e.hasValidator()
}

// copyBody reads resp's body, and shows the leader all but the last read. end is
// nil if it stopped for want of room: past limit, or because bodies on their way
// take MaxBytes between them.
func (x *fetch) copyBody(resp *http.Response, limit int64, willEnd bool) (data []byte, end error) {
	var reserved int64
	defer func() { x.memory.recording.Add(-reserved) }()
	started := time.Now()
	for int64(len(data)) <= limit {
		if len(data) == cap(data) {
			room := max(firstBuffer, 2*int64(len(data)))
			if resp.ContentLength > int64(len(data)) {
				room = resp.ContentLength + 1
			}
			if room >= limit {
				room = limit + 1 // one more than fits, to tell the end from an excess
			}
			total := x.memory.recording.Add(room - reserved)
			if reserved = room; total > x.policy.MaxBytes && total > room {
				break
			}
			data = append(make([]byte, 0, room), data...)
		}
		n, err := resp.Body.Read(data[len(data):cap(data)])
		if data = data[:len(data)+n]; err != nil {
			return data, err
		}
		x.body.show(data)
		if n > 0 && willEnd && time.Since(started) < headerPatience {
			x.patience.Reset(bodyPatience)
		}
	}
	return data, nil
}
