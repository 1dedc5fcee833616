# Network faults that a retry cannot fix.

- name: tls.certificate-class
  exceptions: [SSLCertVerificationError, CertificateError, ClientConnectorCertificateError]
  cause: connection
  action: fallback
  advice: >-
    The server's certificate is not trusted, and a retry will not help. Renew the certificate, or
    install its CA on the worker.
  examples:
    - {exception: ssl.SSLCertVerificationError}

- name: tls.bad-certificate
  keywords:
    [certificate verify failed, certificate_verify_failed, self signed cert, self-signed cert,
     self_signed_cert, local issuer cert, certificate has expired, cert_has_expired,
     unable to verify the first cert, unable_to_verify_leaf, "x509:", pkix path,
     invalid peer certificate, hostname mismatch, err_cert_, cert_altname, certificate verification,
     certificate is not, ssl certificate problem, bad certificate, unknown ca, 证书]
  cause: connection
  action: fallback
  advice: >-
    The server's certificate is not trusted, and a retry will not help. Renew the certificate, or
    install its CA on the worker.
  examples:
    - {exception: ConnectError, message: "certificate verify failed: certificate has expired"}

- name: tls.wrong-protocol
  keywords:
    [wrong_version_number, wrong version number, http response to https client,
     unsupported_protocol, alert protocol version, alert handshake failure,
     unsafe legacy renegotiation, does not support ssl]
  cause: connection
  action: fallback
  advice: >-
    The client and the server could not agree on TLS. Check the URL's scheme, the port and any
    proxy.
  examples:
    - "[SSL: WRONG_VERSION_NUMBER] wrong version number"

- name: http.proxy-refuses
  regex: >-
    tunnel connection failed: 403|connect tunnel failed, response 403|unknown scheme for proxy
  cause: connection
  action: fallback
  advice: >-
    The proxy refuses this connection. Check its address, its credentials and its list of allowed
    hosts.
  examples:
    - "Tunnel connection failed: 403 Forbidden"

- name: http.bad-address
  keywords:
    ["missing an 'http://", no scheme supplied, no connection adapters, unsupported protocol scheme,
     unparseable host, failed to parse url, err_invalid_url, no host supplied, too many redirects,
     unsupportedprotocol, invalid port, missingschema, relative url without a base]
  cause: connection
  action: fallback
  advice: The URL is not valid. Correct the base URL, then resume the task.
  examples:
    - Request URL is missing an 'http://' or 'https://' protocol.
