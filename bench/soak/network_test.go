package soak

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	toxics.Register("fate", new(fateToxic))
	profileHeapClosely()
	m.Run()
}

type fault int32

const (
	none    fault = iota
	reset         // open connections are reset in the middle of what they next receive
	stall         // open connections stay open, and never receive another byte
	restart       // all connections close, and new ones are refused for a while
)

// A fateToxic harms the connections that are open when a fault strikes, and spares
// later ones. Toxiproxy's own toxics cannot tell them apart.
type fateToxic struct {
	cohort atomic.Pointer[atomic.Int32] // the fault of the connections that open now
}

// Pipe implements toxics.Toxic.
func (f *fateToxic) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	fate := f.cohort.Load()
	for chunk := range stub.Input {
		switch now := fault(fate.Load()); {
		case now == stall, stub.Closed():
		case now == reset:
			chunk.Data = chunk.Data[:len(chunk.Data)/2]
			stub.Output <- chunk
			stub.Close()
		default:
			stub.Output <- chunk
		}
	}
}

// A proxy is Toxiproxy on a loopback port, with no API server listening.
type proxy struct {
	*toxiproxy.Proxy
	url  string
	fate *fateToxic
}

func newProxy(t *testing.T, upstream string) *proxy {
	t.Helper()
	host := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &proxy{Proxy: toxiproxy.NewProxy(host, "soak", "127.0.0.1:0", upstream)}

	added, err := p.Toxics.AddToxicJson(strings.NewReader(`{"type": "fate"}`))
	require.NoError(t, err)
	p.fate = added.Toxic.(*fateToxic)
	p.fate.cohort.Store(new(atomic.Int32))
	// This one never fires, but its presence makes each close a TCP reset.
	_, err = p.Toxics.AddToxicJson(strings.NewReader(`{"type": "reset_peer", "toxicity": 0}`))
	require.NoError(t, err)

	require.NoError(t, p.Start())
	t.Cleanup(p.Stop)
	p.url = "https://" + p.Listen
	return p
}

// strike brings a fault on all of proxies at once.
func strike(f fault, proxies ...*proxy) error {
	if f != restart {
		for _, p := range proxies {
			p.fate.cohort.Swap(new(atomic.Int32)).Store(int32(f))
		}
		return nil
	}
	for _, p := range proxies {
		p.Stop()
	}
	time.Sleep(50 * time.Millisecond)
	for _, p := range proxies {
		if err := p.Start(); err != nil {
			return err
		}
	}
	return nil
}
