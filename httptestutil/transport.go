package httptestutil

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"time"
)

// Client returns a client with no policies that reaches the server. Every call
// returns the same one.
func (s *Server) Client() *http.Client { return s.client }

// Transport returns a new transport, with no connections yet, that reaches s and
// the other servers given, and nothing else: any other host is not found. It
// speaks the protocol of s to all of them. Use it as the base of a chain.
func (s *Server) Transport(others ...*Server) *http.Transport {
	const idleConns = 1024 // so that a burst keeps its connections
	servers := append([]*Server{s}, others...)
	roots := x509.NewCertPool()
	t := &http.Transport{
		Protocols:             s.cfg.protocols(),
		TLSClientConfig:       &tls.Config{RootCAs: roots},
		MaxIdleConnsPerHost:   idleConns,
		ExpectContinueTimeout: time.Second,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			for _, server := range servers {
				if server.network.address() == address {
					return server.DialContext(ctx, network, address)
				}
			}
			unknown := &net.DNSError{Err: "no such host among this transport's test servers", Name: address, IsNotFound: true}
			return nil, &net.OpError{Op: "dial", Net: network, Err: unknown}
		},
	}
	for _, server := range servers {
		if server.cert != nil {
			roots.AddCert(server.cert.Leaf)
		}
		server.mu.Lock()
		server.transports = append(server.transports, t)
		server.mu.Unlock()
	}
	return t
}

// DialContext connects to the server whatever the address. As the DialContext of
// a transport, it lets the server stand in for any host.
func (s *Server) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return s.network.dial(ctx)
}

// newCertificate returns a self-signed certificate for every address that a
// Server can have, valid in real and in virtual time.
func newCertificate() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Now().AddDate(100, 0, 0),
		DNSNames:    []string{"*" + memoryDomain},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
