# yaml-language-server: $schema=schema.json
# Private images for clients that have no login of their own. Uncomment the keys whose files you have.
listen: 0.0.0.0:443
externalUrl: https://hub.corp.test
# tls: {certFile: tls.crt, keyFile: tls.key}
# auth: {htpasswdFile: users.htpasswd}
upstreams:
  docker.io:
    # dockerConfigFile: .dockerconfigjson
    share: ["acme/base-*"] # private, but for everyone who may pull
  123456789012.dkr.ecr.eu-west-1.amazonaws.com:
    credentialHelper: ecr-login
access:
  - networks: [10.0.0.0/8]
    allow: [pull]
  - users: [ci]
    repositories: ["docker.io/acme/**", "*.amazonaws.com/**"]
    allow: [pullPrivate]
