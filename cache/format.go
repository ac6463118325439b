package cache

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// A value in a Store starts with one of these. docs/cache.md describes the format.
const (
	blank   = 0 // stands for no entry
	version = 1
)

// A seal is the secret that an entry in a Store is named by and encrypted with.
// It comes from the request's URL and credentials, so only one who could make the
// request can read the response, which may echo any part of it.
type seal digest

func sealFor(u *url.URL, k key) seal {
	text := appendURL([]byte("keel cache 1 seal"), u)
	return sha256.Sum256(slices.Concat(text, k.caller[:], k.variant[:]))
}

func (s seal) variant() string {
	return digest(sha256.Sum256(append([]byte("keel cache 1 name"), s[:]...))).String()
}

func (s seal) cipher() cipher.AEAD {
	// These fail only for a key of the wrong size, or a block that is not AES.
	block, _ := aes.NewCipher(s[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (s seal) close(e *entry) []byte { return s.cipher().Seal([]byte{version}, nil, encode(e), nil) }

// open returns nil for a value that it cannot read.
func (s seal) open(value []byte) *entry {
	if len(value) == 0 || value[0] != version {
		return nil
	}
	plain, err := s.cipher().Open(nil, nil, value[1:], nil)
	if err != nil {
		return nil
	}
	return decode(plain)
}

// A preamble is the part of an entry that has a fixed size. It is big-endian.
type preamble struct {
	Status                     uint16
	Uncompressed               bool
	Requested, Received, Until int64 // microseconds since 1970
	Selection                  digest
}

func encode(e *entry) []byte {
	text, _ := binary.Append(make([]byte, 0, e.length()+256), binary.BigEndian, preamble{ // fails only for other types
		uint16(e.status), e.uncompressed, e.requested.UnixMicro(), e.received.UnixMicro(), e.until.UnixMicro(), e.selection,
	})
	for _, fs := range [...]fields{e.header, e.trailer} {
		text = binary.AppendUvarint(text, uint64(fs.count()))
		for _, f := range fs {
			for _, value := range f.values {
				text = appendText(appendText(text, f.name), value)
			}
		}
	}
	return append(text, e.body...)
}

// decode returns nil if text is not an entry.
func decode(text []byte) *entry {
	var p preamble
	n, err := binary.Decode(text, binary.BigEndian, &p)
	if err != nil || !whole(int(p.Status)) {
		return nil
	}
	d := decoder{rest: text[n:]}
	header, trailer := d.header(), d.header()
	if d.failed {
		return nil
	}
	e := newEntry(int(p.Status), header, time.UnixMicro(p.Requested), time.UnixMicro(p.Received))
	e.uncompressed, e.until, e.selection = p.Uncompressed, time.UnixMicro(p.Until), p.Selection
	e.trailer, e.body = storedFields(trailer), slices.Clone(d.rest)
	return e
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) header() http.Header {
	header := http.Header{}
	for range d.length() {
		name, value := d.text(), d.text()
		if d.failed {
			break
		}
		header.Add(name, value)
	}
	return header
}

func (d *decoder) text() string {
	n := d.length()
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

// length reads a number that cannot be more than the bytes that are left.
func (d *decoder) length() int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(len(d.rest)-size) {
		d.failed = true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}
